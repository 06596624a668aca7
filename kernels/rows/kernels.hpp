// The row kernels. An argument in brackets is there if its flag is set.
#pragma once
#include "rows/host/parameters.hpp"

namespace tilejit::kernels {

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
