#pragma once
#include "gemm/host/parameters.hpp"

namespace tilejit::kernels {

void trace(const GemmParameters& parameters);
void trace(const QuantizedGemmParameters& parameters);

}  // namespace tilejit::kernels
