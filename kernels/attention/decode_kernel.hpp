#pragma once
#include "attention/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes q, k, v, block_table, lengths, out, then log_sum_exp if it applies, then the rules' arguments.
void trace_decode(const PagedDecodeParameters& parameters, const MakeAttentionRules& make_rules);

}  // namespace tilejit::kernels
