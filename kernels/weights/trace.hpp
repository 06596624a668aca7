#pragma once
#include "weights/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes codes, [scales], [zeros], [g_idx], [tensor_scale], and packed as u32 [experts, words].
void trace(const PackWeightsParameters& parameters);

}  // namespace tilejit::kernels
