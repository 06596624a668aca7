// The kernels of a mixture of experts. An argument in brackets is there if its flag is set.
#pragma once
#include "moe/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes logits, [router_bias], scale, experts, weights.
void trace(const RouteParameters& parameters);
/// Takes experts, first_expert, group_sizes, rows, places.
void trace(const SortByExpertParameters& parameters);
/// Takes x, places, weights, [residual], out.
void trace(const CombineParameters& parameters);
/// Takes x; logits, [router_bias], scale, or else experts, weights; first_expert; gate, [up], down as `GemmWeight`s;
/// [residual], out.
void trace(const MoeParameters& parameters);

}  // namespace tilejit::kernels
