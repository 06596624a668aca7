// How long a tiling takes, judged without a GPU.
#pragma once
#include "gemm/tiling.hpp"

namespace tilejit::kernels {

/// With cold caches. For a dynamic M, the mean over its bucket.
double predicted_microseconds(const GemmTiling& tiling);

}  // namespace tilejit::kernels
