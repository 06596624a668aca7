#pragma once
#include "attention/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes out_gradient, q_gradient, k_gradient, v_gradient, [log_sum_exp_gradient], [sink_gradient], and then a
/// `ContiguousBatch` with its log_sum_exp.
void trace_backward(const AttentionBackwardParameters& parameters, const MakeAttentionRules& make_rules);

}  // namespace tilejit::kernels
