// The kernels that go over whole rows, before or after a GEMM.
#pragma once
#include "gemm/groups.hpp"

namespace tilejit::kernels {

/// Traces a kernel that puts the columns of `a` in the order of act-order weights, and gives the operands that read
/// them.
GemmOperands with_reordered_inputs(const GemmProblem& problem, const GemmOperands& operands, const GroupTiles* groups,
                                   int tile_m);

/// The operands, with a workspace in the place of an `out` that is quantized by token.
GemmOperands with_unquantized_output(const GemmProblem& problem, const GemmOperands& operands);

/// Traces the kernel that quantizes that workspace.
void quantize_tokens(const GemmProblem& problem, const Batched& unquantized, const GemmOperands& operands,
                     const GroupTiles* groups);

}  // namespace tilejit::kernels
