#pragma once
#include "gemm/groups.hpp"
#include "gemm/host/tiling.hpp"

namespace tilejit::kernels {

/// Traces the kernels of a GEMM. A grouped one needs `groups`, which an earlier kernel has written.
void trace_gemm(const GemmTiling& tiling, const GemmOperands& operands, const OwnSteps& own, const GroupTiles* groups);

}  // namespace tilejit::kernels
