// Attention over a paged KV cache. Only the GPU reads the table, the lengths and the starts, so one captured graph
// serves any batch.
#pragma once
#include <concepts>
#include <optional>
#include <string>
#include <tilejit/kernels/attention_rules.hpp>
#include <tilejit/kernels/operation.hpp>
#include <utility>
#include <vector>

namespace tilejit::kernels {

/// Views with any strides. Head sizes are multiples of 8, up to 576 for keys and 512 for values.
struct PagedAttentionArguments {
  TensorView q;  ///< f16 or bf16 [tokens, heads, head size].
  TensorView k;  ///< [pages, page size, KV heads, head size], in q's dtype or in fp8.
  TensorView v;  ///< The same with the value size. If it is the start of k's rows, as in MLA, they are read once.
  TensorView block_table;  ///< i32 [batch, any]: each sequence's pages, in order.
  TensorView lengths;      ///< i32 [batch]: each sequence's keys, those of its queries included.
  TensorView out;          ///< [tokens, heads, value size]. A query that sees no key gets zeros.
  std::optional<TensorView> log_sum_exp = std::nullopt;  ///< f32 [tokens, heads].
  /// i32 [batch + 1], as in `AttentionArguments::Packing`. Without it, each sequence has one query.
  std::optional<TensorView> query_starts = std::nullopt;
  std::optional<TensorView> k_scale = std::nullopt;     ///< Of an fp8 cache: f32 [KV heads] or one element.
  std::optional<TensorView> v_scale = std::nullopt;     ///< The same.
  std::optional<TensorView> sinks = std::nullopt;       ///< [heads]: a score whose value is zero.
  std::optional<TensorView> key_ranges = std::nullopt;  ///< i32 [batch, 2]: the first key that is seen, and the end.
  std::optional<TensorView> block_mask = std::nullopt;  ///< boolean [batch, KV heads, query blocks, key blocks].
  std::optional<TensorView> plan = std::nullopt;        ///< From `PlanAttention`. Without it, the call plans itself.
  std::vector<Argument> extra = {};                     ///< What the rules declared, in order.
};

/// Changes only the speed and the rounding. What is 0 is chosen by rule.
struct PagedTuning {
  int tile_keys = 0;  ///< A multiple of 16, up to 256.
  int stages = 0;
  int blocks = 0;  ///< The work is divided among this many blocks.
};

struct PagedAttentionOptions {
  bool causal = true;    ///< A sequence's last query sees every key, and each query before it one fewer.
  int window = 0;        ///< Unless 0, a query sees only keys that are fewer than this many places from its own.
  int chunk = 0;         ///< Unless 0, a query sees only the chunk of so many keys that holds its own.
  float scale = 0;       ///< Positive, or 0 for 1 / sqrt(head size).
  float soft_cap = 0;    ///< Unless 0, a score becomes soft_cap * tanh(score / soft_cap).
  int mask_block = 128;  ///< The queries and the keys of an element of `block_mask`; a multiple of 64.
  bool batch_invariant = false;  ///< A sequence's bits don't depend on the rest of the batch.
  PagedTuning tuning = {};
};

/// Decode, speculation and chunked prefill in one call. A sequence with bad starts, and a query that sees a key without
/// a page, get NaN on a GPU; the CPU devices throw.
class PagedAttention : public ReadyOperation<PagedAttention, PagedAttentionArguments, PagedAttentionOptions> {
 public:
  static constexpr std::string_view name = "paged_attention";
  using ReadyOperation::ReadyOperation;
  /// Registered as `name`, which must be new to the process.
  PagedAttention(const std::string& name, AttentionRules rules);
  // A template, because Clang 16 fails on trying a braced `{.score = ...}` as a std::function.
  template <std::convertible_to<MakeAttentionRules> Make>
  PagedAttention(const std::string& name, Make make_rules)
      : ReadyOperation(register_with(name, std::move(make_rules))) {}

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;

 private:
  static Jit register_with(const std::string& name, MakeAttentionRules make_rules);
};

/// As in `PagedAttentionArguments`. Only `lengths` and `query_starts` are read, so the others may be any layer's.
struct PlanAttentionArguments {
  TensorView q, k, v, block_table, lengths;
  std::optional<TensorView> query_starts = std::nullopt;
  std::optional<TensorView> plan = std::nullopt;  ///< Written: i32, of `output_shape`, which alone doesn't need it.
};

/// Divides the work of `PagedAttention` evenly among the SMs, once for all layers of a step. With other lengths or
/// another window, a plan is still right, but less even.
class PlanAttention : public ReadyOperation<PlanAttention, PlanAttentionArguments, PagedAttentionOptions> {
 public:
  static constexpr std::string_view name = "plan_attention";
  using ReadyOperation::ReadyOperation;

  static Dims output_shape(const Arguments& arguments, const Options& options = {});
  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

}  // namespace tilejit::kernels
