// How long a tiling takes, judged without a GPU.
#pragma once
#include "gemm/host/fitted_costs.hpp"
#include "gemm/host/tiling.hpp"

namespace tilejit::kernels {

/// With cold caches. For a dynamic M, the mean over its bucket.
double predicted_microseconds(const GemmTiling& tiling, const FittedCosts& costs);

}  // namespace tilejit::kernels
