// Attention in plain C++, and inputs for it.
#pragma once
#include <functional>
#include <tilejit/tilejit.hpp>
#include <vector>

namespace tilejit::test {

using Floats = std::vector<float>;

/// One sequence. Each tensor is [rows, heads, head size].
struct Sequence {
  int queries;
  int keys;
  Floats q, k, v;
  std::pair<int, int> key_range{0, 1 << 30};
};

/// Takes a score, its sequence's number, and its head, query and key. -inf hides it.
using ReferenceRule = std::function<double(double score, int batch, int head, int query, int key)>;

struct Problem {
  /// Takes each sequence's queries and keys. The values are random, and exact in f16 and bf16.
  explicit Problem(const std::vector<std::pair<int, int>>& lengths, int head_size = 64, int heads = 1,
                   int key_heads = 1);

  /// One of the tensors of every sequence, end to end.
  Floats joined(Floats Sequence::*tensor) const;
  int batch() const { return static_cast<int>(sequences.size()); }
  /// By all but the rule.
  bool sees(int batch, int head, int query, int key) const;
  bool is_seen(int batch, int key_head, int key) const;

  /// Keeps so many of each value's elements.
  void narrow_values(int size);
  /// The values are the starts of the keys.
  void take_values_from_keys(int size);
  /// Makes the keys and values exact in fp8.
  void quantize(DType cache_dtype);
  /// Puts NaN in the keys and values that no query sees.
  void poison_unseen();

  int head_size, heads, key_heads;
  std::vector<Sequence> sequences;
  DType dtype = DType::bf16;
  float scale = 0;
  bool causal = false;
  int window = 0;
  ReferenceRule rule;
  int value_size = head_size;
  bool values_in_keys = false;
  std::optional<DType> kv_dtype;
  int chunk = 0;
  float soft_cap = 0;
  Floats sinks;
  bool has_key_ranges = false;
  int mask_block = 64;
  std::function<bool(int batch, int key_head, int query_block, int key_block)> block_mask;
};

/// [all sequences' queries, heads, head size], and the same without the last.
struct Results {
  Floats out;
  Floats log_sum_exp;
};

/// Checks both against plain C++, but the log-sum-exp only if there is one.
void check_results(const Problem& problem, const Results& results);

/// An array that shows which elements were never written.
Array unwritten(Device device, const Dims& shape, DType dtype);
inline constexpr float sentinel = 768;

}  // namespace tilejit::test
