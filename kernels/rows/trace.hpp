#pragma once
#include "rows/kernels.hpp"

namespace tilejit::kernels {

inline void trace(const RmsNormParameters& parameters) { trace_rms_norm(parameters.plan(), parameters.has); }
inline void trace(const LayerNormParameters& parameters) { trace_layer_norm(parameters.plan(), parameters.has); }
inline void trace(const QuantizeParameters& parameters) { trace_quantize(parameters.plan(), parameters.has.out); }
inline void trace(const SoftmaxParameters& parameters) { trace_softmax(parameters.plan()); }

template <class Ready, bool is_layer_norm, int revision>
void trace(const RowParameters<Ready, GradientFlags<is_layer_norm>, revision>& parameters) {
  const auto [weight, weight_gradient, bias_gradient] = parameters.has;
  trace_norm_backward(parameters.plan(), {is_layer_norm, weight, weight_gradient, bias_gradient});
}

}  // namespace tilejit::kernels
