#pragma once
#include "gemm/host/tiling.hpp"
#include "gemm/operands.hpp"

namespace tilejit::kernels {

/// Traces all the kernels of a product. `own` may be empty.
void trace_gemm(const GemmTiling& tiling, const GemmOperands& operands, const GemmEpilogue& own);

}  // namespace tilejit::kernels
