// The row kernels. An argument in brackets is there if its flag is set.
#pragma once
#include "rows/host/parameters.hpp"
#include "rows/tiles.hpp"

namespace tilejit::kernels {

/// An RMSNorm of tensors that the caller has declared.
struct RmsRows {
  /// Traces its kernel.
  void normalize(const RowPlan& plan) const;

  T::Expr count;
  T::Buffer x;
  T::Tensor out;
  std::optional<T::Tensor> weight;
  T::Expr eps;
  std::optional<T::Tensor> rstd = std::nullopt;
  QuantizedOut format = {};
  std::optional<T::Tensor> out_scale = std::nullopt;
  /// Hides the weight's latency, at the price of registers. For few rows, which fit in one piece.
  bool loads_weight_first = false;
  /// For a kernel that makes `x` itself: stores the piece at this row and column, and leaves the same in `values`,
  /// with zeros outside the row.
  std::function<void(const T::Tile& values, const T::Expr& row, const T::Expr& column)> make_piece = nullptr;
};

/// Takes x, out, [weight], [addend, sum], [rstd], [out_scale], eps.
void trace_rms_norm(const RowPlan& plan, RmsNormFlags has);

/// Takes x, out, out_scale.
void trace_quantize(const RowPlan& plan, const QuantizedOut& format);

/// Takes x, out, [weight], [bias], [mean], [rstd], eps.
void trace_layer_norm(const RowPlan& plan, LayerNormFlags has);

/// Takes x, out.
void trace_softmax(const RowPlan& plan);

struct NormBackwardFlags {
  bool mean, weight, weight_gradient, bias_gradient;
};
/// Takes x, [mean], rstd, out_gradient, x_gradient, [weight], [weight_gradient], [bias_gradient].
/// Without a mean this is RMSNorm's.
void trace_norm_backward(const BackwardPlan& plan, NormBackwardFlags has);

}  // namespace tilejit::kernels
