// What training needs of a GEMM's activations and groups. `AttentionBackward` and the norms' gradients stand beside
// their forward passes.
#pragma once
#include <tilejit/kernels/gemm.hpp>

namespace tilejit::kernels {

/// Matrices of one shape, all f16, all bf16 or all f32, with any strides. One binary serves every shape.
struct ActivateArguments {
  TensorView x;
  TensorView out;
  std::optional<TensorView> up = std::nullopt;
};

struct ActivateOptions {
  GemmActivation activation = GemmActivation::none;
};

/// `out = activation(x) * up`. It is a `Gemm`'s epilogue as a step of its own, so that `x` and `up` can be kept.
class Activate : public ReadyOperation<Activate, ActivateArguments, ActivateOptions> {
 public:
  static constexpr std::string_view name = "activate";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

struct ActivateBackwardArguments {
  TensorView x;
  TensorView out_gradient;
  TensorView x_gradient;  ///< Written.
  std::optional<TensorView> up = std::nullopt;
  std::optional<TensorView> up_gradient = std::nullopt;  ///< Written, with `up`.
};

class ActivateBackward : public ReadyOperation<ActivateBackward, ActivateBackwardArguments, ActivateOptions> {
 public:
  static constexpr std::string_view name = "activate_backward";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

/// All f16 or all bf16, but for the sizes.
struct GroupedGemmBackwardArguments {
  TensorView a;             ///< [M, K].
  TensorView out_gradient;  ///< [M, N].
  TensorView group_sizes;   ///< i32 [groups], as in `GemmArguments`.
  TensorView b_gradient;    ///< Written: [groups, K, N]. An empty group gets zeros.
};

/// `b_gradient[g] = a[rows of g]^T @ out_gradient[rows of g]`. One binary serves every M and number of groups.
class GroupedGemmBackward : public ReadyOperation<GroupedGemmBackward, GroupedGemmBackwardArguments, NoOptions> {
 public:
  static constexpr std::string_view name = "grouped_gemm_backward";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

}  // namespace tilejit::kernels
