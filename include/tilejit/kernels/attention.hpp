#pragma once
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <tilejit/kernels/attention_rules.hpp>
#include <tilejit/kernels/operation.hpp>
#include <utility>
#include <vector>

namespace tilejit::kernels {

/// Views with any strides. Head sizes are multiples of 8, up to 576 for keys and 512 for values.
struct AttentionArguments {
  /// Sequence b has the rows from element b up to element b + 1. Both are i32 [batch + 1], and never decrease
  /// but to end in zeros. A sequence with other starts gets NaN on a GPU; the CPU devices throw.
  struct Packing {
    TensorView query_starts;
    TensorView key_starts;
  };

  TensorView q;    ///< f16 or bf16 [batch, heads, queries, head size]; packed, [queries, heads, head size].
  TensorView k;    ///< The same with keys, and a number of heads that divides q's. It may be fp8.
  TensorView v;    ///< Like `k`, with the value size.
  TensorView out;  ///< Like `q`, with the value size. A query that sees no key gets zeros.
  /// f32, shaped like `q` without its last dimension. A query that sees no key gets -inf.
  std::optional<TensorView> log_sum_exp = std::nullopt;
  std::optional<Packing> packing = std::nullopt;
  std::vector<Argument> extra = {};  ///< What the rules declared, in order.
  /// i32 [batch], unless packed: each sequence has only so many of the keys, as in a static cache.
  std::optional<TensorView> lengths = std::nullopt;
  std::optional<TensorView> k_scale = std::nullopt;     ///< Of fp8 keys: f32 [KV heads] or one element.
  std::optional<TensorView> v_scale = std::nullopt;     ///< The same.
  std::optional<TensorView> sinks = std::nullopt;       ///< [heads]: a score whose value is zero.
  std::optional<TensorView> key_ranges = std::nullopt;  ///< i32 [batch, 2]: the first key that is seen, and the end.
  std::optional<TensorView> block_mask = std::nullopt;  ///< boolean [batch, heads, query blocks, key blocks].
  /// boolean [batch, heads, queries, keys], unless packed: whether the query sees the key. The first three may be 1.
  std::optional<TensorView> mask = std::nullopt;
};

/// How tiles of queries are dealt to blocks.
enum class AttentionSchedule : std::uint8_t {
  automatic,
  plain,       ///< A block for each tile.
  persistent,  ///< Resident blocks walk the tiles.
  paired,      ///< The same, taking a long tile and then a short one, so that causal work is even.
};

/// Changes only the speed and the rounding. What is 0 is chosen by rule.
struct AttentionTuning {
  int tile_queries = 0;  ///< 64, 128 or 192.
  int tile_keys = 0;     ///< A multiple of 16, up to 256.
  int stages = 0;
  AttentionSchedule schedule = AttentionSchedule::automatic;
};

struct AttentionOptions {
  bool causal = false;  ///< The last query sees every key, and each query before it one fewer.
  int window = 0;       ///< Unless 0, a query sees only keys that are fewer than this many places from its own.
  float scale = 0;      ///< Positive, or 0 for 1 / sqrt(head size).
  AttentionTuning tuning = {};
  bool background = false;  ///< The usual binary serves a few queries too, while theirs is compiled on another thread.
  int chunk = 0;            ///< Unless 0, a query sees only the chunk of so many keys that holds its own.
  float soft_cap = 0;       ///< Unless 0, a score becomes soft_cap * tanh(score / soft_cap).
  int mask_block = 128;     ///< The queries and the keys of an element of `block_mask`; a multiple of 64.
};

/// out = softmax(scale * q @ k^T) @ v. One binary serves every batch size and length.
class Attention : public ReadyOperation<Attention, AttentionArguments, AttentionOptions> {
 public:
  static constexpr std::string_view name = "attention";
  using ReadyOperation::ReadyOperation;
  /// Registered as `name`, which must be new to the process.
  Attention(const std::string& name, AttentionRules rules);
  // A template, because Clang 16 fails on trying a braced `{.score = ...}` as a std::function.
  template <std::convertible_to<MakeAttentionRules> Make>
  Attention(const std::string& name, Make make_rules) : ReadyOperation(register_with(name, std::move(make_rules))) {}

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;

 private:
  static Jit register_with(const std::string& name, MakeAttentionRules make_rules);
};

/// Each gradient is shaped like its tensor, and has its dtype.
struct AttentionBackwardArguments {
  AttentionArguments forward;  ///< As that call left them, with its `log_sum_exp`. They are only read.
  TensorView out_gradient;
  TensorView q_gradient, k_gradient, v_gradient;                  ///< Written.
  std::optional<TensorView> log_sum_exp_gradient = std::nullopt;  ///< If the loss depends on that too.
  std::optional<TensorView> sink_gradient = std::nullopt;         ///< Written.
};

struct AttentionBackwardOptions {
  AttentionOptions forward = {};  ///< Its `tuning` and `background` don't matter here.
  bool deterministic = false;     ///< Otherwise the last bits of `q_gradient` vary from run to run.
};

/// The gradients of `Attention`, for head sizes up to 256. Its workspace is linear in the number of queries.
class AttentionBackward
    : public ReadyOperation<AttentionBackward, AttentionBackwardArguments, AttentionBackwardOptions> {
 public:
  static constexpr std::string_view name = "attention_backward";
  using ReadyOperation::ReadyOperation;
  /// Registered as `name`, which must be new to the process. It takes a mask rule, but no score rule.
  AttentionBackward(const std::string& name, AttentionRules rules);
  template <std::convertible_to<MakeAttentionRules> Make>
  AttentionBackward(const std::string& name, Make make_rules)
      : ReadyOperation(register_with(name, std::move(make_rules))) {}

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;

 private:
  static Jit register_with(const std::string& name, MakeAttentionRules make_rules);
};

}  // namespace tilejit::kernels
