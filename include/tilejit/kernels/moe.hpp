// A mixture of experts, as a whole and step by step. Nothing here waits for the GPU, so one graph serves any routing.
#pragma once
#include <tilejit/kernels/gemm.hpp>

namespace tilejit::kernels {

enum class RouteScoring : std::uint8_t { softmax, sigmoid };

struct RouteOptions {
  RouteScoring scoring = RouteScoring::softmax;
  bool renormalize = true;  ///< Divides a token's weights by their sum.
  float scale = 1;          ///< Then multiplies them.
  int groups = 1;           ///< Of neighbouring experts. A token chooses only within its best `top_groups`.
  int top_groups = 1;
  int group_top = 2;  ///< A group is ranked by the sum of so many of its best.

  bool operator==(const RouteOptions&) const = default;
};

struct RouteArguments {
  TensorView logits;                                     ///< [tokens, experts] in f16, bf16 or f32.
  TensorView experts;                                    ///< Written: i32 [tokens, top_k], the best first.
  TensorView weights;                                    ///< Written: f32 [tokens, top_k].
  std::optional<TensorView> router_bias = std::nullopt;  ///< f32 [experts]. It steers the choice, but not the weights.
};

/// Chooses each token's experts. Ties go to the lower id.
class Route : public ReadyOperation<Route, RouteArguments, RouteOptions> {
 public:
  static constexpr std::string_view name = "route";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

struct SortByExpertArguments {
  TensorView experts;      ///< i32 or i64 [tokens, top_k].
  TensorView group_sizes;  ///< Written: i32 [local experts].
  TensorView rows;         ///< Written: i32 [tokens * top_k], the token at each place; -1 after the last.
  TensorView places;       ///< Written: i32 [tokens, top_k], the place of each choice; -1 where it is skipped.
};

struct SortByExpertOptions {
  int first_expert = 0;  ///< The id of the first local one. Choices of other ids are skipped.
};

/// A stable sort of the tokens' choices, for a grouped GEMM's `group_sizes` and `a_rows`.
class SortByExpert : public ReadyOperation<SortByExpert, SortByExpertArguments, SortByExpertOptions> {
 public:
  static constexpr std::string_view name = "sort_by_expert";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

struct CombineArguments {
  TensorView x;                                       ///< [places, N] in f16, bf16 or f32.
  TensorView places;                                  ///< i32 [tokens, top_k]. One outside `x` adds nothing.
  TensorView weights;                                 ///< [tokens, top_k] in f16, bf16 or f32.
  TensorView out;                                     ///< [tokens, N] in x's dtype.
  std::optional<TensorView> residual = std::nullopt;  ///< Like `out`, and may be `out`.
};

/// `out[t] = residual[t] + sum(weights[t, i] * x[places[t, i]])`, in f32 and in the order of `i`.
class Combine : public ReadyOperation<Combine, CombineArguments, NoOptions> {
 public:
  static constexpr std::string_view name = "combine";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

/// Give either `logits`, or `experts` and `weights`. The weights of the local experts are in x's dtype, e4m3 with block
/// scales, or from `PackWeights`.
struct MoeArguments {
  TensorView x;                                 ///< [tokens, hidden] in f16 or bf16.
  TensorView gate;                              ///< [experts, width, hidden].
  TensorView down;                              ///< [experts, hidden, width].
  TensorView out;                               ///< Like `x`, and may be `x`.
  std::optional<TensorView> up = std::nullopt;  ///< Like `gate`.

  std::optional<TensorView> logits = std::nullopt;
  std::optional<TensorView> router_bias = std::nullopt;
  std::optional<TensorView> experts = std::nullopt;
  std::optional<TensorView> weights = std::nullopt;

  /// [experts, width] and [experts, hidden], for all the weights or for none.
  std::optional<TensorView> gate_bias = std::nullopt;
  std::optional<TensorView> up_bias = std::nullopt;
  std::optional<TensorView> down_bias = std::nullopt;
  /// Of e4m3 weights: f32, one for each block of 128x128.
  std::optional<TensorView> gate_scale = std::nullopt;
  std::optional<TensorView> up_scale = std::nullopt;
  std::optional<TensorView> down_scale = std::nullopt;
  std::optional<TensorView> residual = std::nullopt;  ///< Like `out`, and may be `out`.
};

struct MoeOptions {
  int top_k = 0;  ///< Needed with `logits`.
  RouteOptions routing = {};
  GemmActivation activation = GemmActivation::silu;  ///< Unused where the layer has its own gate.
  Quantization quantization = {};
  int first_expert = 0;              ///< As in `SortByExpertOptions`.
  bool power_of_two_scales = false;  ///< Of the activations, with e4m3 weights.
  bool dynamic_tokens = true;        ///< 15 binaries serve any number of tokens. Otherwise each compiles anew.
};

/// `out[t] = residual[t] + sum(weight * down(activation(gate(x[t])) * up(x[t])))` over the token's local experts. A
/// token's bits don't depend on the other tokens.
class Moe : public ReadyOperation<Moe, MoeArguments, MoeOptions> {
 public:
  static constexpr std::string_view name = "moe";
  using ReadyOperation::ReadyOperation;
  /// Registered as `name`, which must be new to the process.
  Moe(const std::string& name, GemmGate gate);

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

}  // namespace tilejit::kernels
