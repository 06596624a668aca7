#pragma once
#include <concepts>
#include <optional>
#include <string>
#include <tilejit/kernels/attention_rules.hpp>
#include <tilejit/kernels/operation.hpp>
#include <utility>
#include <vector>

namespace tilejit::kernels {

/// Views with any strides. `q`, `k`, `v` and `out` are all f16 or all bf16, with a head size of 64, 96, 128 or 256.
struct PagedDecodeArguments {
  TensorView q;  ///< [batch, heads, head size].
  TensorView k;  ///< [pages, page size, key heads, head size]. 8 divides the page size, and the key heads q's heads.
  TensorView v;  ///< Shaped like `k`.
  TensorView block_table;  ///< i32 [batch, any]: each sequence's pages, in order. Those past its length are ignored.
  TensorView lengths;      ///< i32 [batch]: each sequence's keys, at most as many as its row of the table holds.
  TensorView out;          ///< Shaped like `q`. A query that sees no key gets zeros.
  std::optional<TensorView> log_sum_exp = std::nullopt;  ///< f32 [batch, heads]; -inf for a query that sees no key.
  std::vector<Argument> extra = {};                      ///< What the rules declared, in order.
};

/// Changes only the speed and the rounding. What is 0 is chosen by rule.
struct PagedDecodeTuning {
  int tile_keys = 0;  ///< A multiple of 16, up to 256.
  int stages = 0;
  int blocks = 0;  ///< Keys are split so as to keep this many blocks busy; by rule, only where that saves time.
};

struct PagedDecodeOptions {
  float scale = 0;  ///< Positive, or 0 for 1 / sqrt(head size).
  PagedDecodeTuning tuning = {};
};

/// Attention of one query for each sequence over a paged cache.
/// Only the GPU reads the table and the lengths, so a captured graph stays right when they change.
/// A sequence that sees a key without a page gets NaN on a GPU; the CPU devices throw.
class PagedDecode : public ReadyOperation<PagedDecode, PagedDecodeArguments, PagedDecodeOptions> {
 public:
  static constexpr std::string_view name = "paged_decode";
  using ReadyOperation::ReadyOperation;
  /// Registered as `name`, which must be new to the process.
  PagedDecode(const std::string& name, AttentionRules rules);
  // A template, because Clang 16 fails on trying a braced `{.score = ...}` as a std::function.
  template <std::convertible_to<MakeAttentionRules> Make>
  PagedDecode(const std::string& name, Make make_rules) : ReadyOperation(register_with(name, std::move(make_rules))) {}

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;

 private:
  static Jit register_with(const std::string& name, MakeAttentionRules make_rules);
};

}  // namespace tilejit::kernels
