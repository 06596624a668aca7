#pragma once
#include "attention/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes q, k, [v], block_table, lengths, out, [log_sum_exp], [query_starts], [plan], then the `SideInputs`.
void trace_paged(const PagedAttentionParameters& parameters, const MakeAttentionRules& make_rules);

/// Takes block_table, lengths, tokens, [query_starts], plan.
void trace_plan(const PlanAttentionParameters& parameters);

}  // namespace tilejit::kernels
