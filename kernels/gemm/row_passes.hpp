// The kernels that go over whole rows, before or after a GEMM.
#pragma once
#include "gemm/groups.hpp"
#include "gemm/host/tiling.hpp"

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

/// Gives the sums of the columns from `place` on.
using SumsAt = std::function<Sums(const TilePlace& place)>;

/// Traces the kernel that writes `normed`. With `sums_at` it makes `out` too, from the sums of a split GEMM.
void normalize_output(const GemmTiling& tiling, const GemmOperands& operands, const OwnSteps& own,
                      const SumsAt& sums_at);

}  // namespace tilejit::kernels
