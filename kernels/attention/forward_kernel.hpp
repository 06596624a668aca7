#pragma once
#include "attention/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes q, k, v, out, then log_sum_exp, query_starts and key_starts where they apply, then the rules' arguments.
void trace_forward(const AttentionParameters& parameters, const MakeAttentionRules& make_rules);

}  // namespace tilejit::kernels
