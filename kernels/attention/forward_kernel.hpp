#pragma once
#include "attention/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes q, k, v, out, [log_sum_exp], [query_starts, key_starts], [lengths], then the `SideInputs`.
void trace_forward(const AttentionParameters& parameters, const MakeAttentionRules& make_rules);

}  // namespace tilejit::kernels
