#pragma once
#include "attention/host/parameters.hpp"

namespace tilejit::kernels {

void trace(const AttentionParameters& parameters, const MakeAttentionRules& make_rules = nullptr);
void trace(const AttentionBackwardParameters& parameters, const MakeAttentionRules& make_rules = nullptr);
void trace(const PagedAttentionParameters& parameters, const MakeAttentionRules& make_rules = nullptr);
void trace(const PlanAttentionParameters& parameters);
void trace(const PagedDecodeParameters& parameters, const MakeAttentionRules& make_rules = nullptr);

}  // namespace tilejit::kernels
