#pragma once
#include "gemm/host/parameters.hpp"

namespace tilejit::kernels {

void trace(const GemmParameters& parameters);

}  // namespace tilejit::kernels
