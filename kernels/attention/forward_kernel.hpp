#pragma once
#include "attention/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes a `ContiguousBatch`.
void trace_forward(const AttentionParameters& parameters, const MakeAttentionRules& make_rules);

}  // namespace tilejit::kernels
