// Which instruction a gemm gets, and how warps share it.
#pragma once
#include "compiler/analysis/schedule.hpp"
#include "target/instructions.hpp"

namespace tilejit::passes {

struct GemmShape {
  int m;
  int n;
  int k;
};

/// Of the product of its operands.
GemmShape shape_of(const ir::Gemm& gemm);

/// Where along b's K the factor lies that meets element (`row`, `k`) of a.
ir::Expr k_of_b(const ir::Gemm& gemm, const ir::Expr& row, const ir::Expr& k);

/// Whether the transposed product gets a faster instruction. Tensor cores need 16 or 64 rows at a time, but only 8
/// columns.
bool gains_by_transposing(const ir::Gemm& gemm, const Schedule& schedule);

/// Why no tensor-core instruction fits, or nothing.
Obstacle tensor_core_obstacle(const ir::Gemm& gemm);

/// `by_rows` keeps whole rows within a warp where possible, as a product that feeds another one wants.
layout::WarpGrid choose_warp_grid(const ir::Gemm& gemm, const Schedule& schedule, bool by_rows);

/// For a gemm whose rows are then reduced: a grid that gives all of it to each warpgroup, if that beats `split`.
/// `all_sums` are the elements of all the kernel's accumulators.
std::optional<layout::WarpGrid> solo_warp_grid(const ir::Gemm& gemm, const layout::WarpGrid& split,
                                               std::int64_t all_sums, const Schedule& schedule);

struct MmaChoice {
  const MmaForm* form;
  int wgmma_width;    ///< 0 for mma.sync.
  Obstacle declined;  ///< What ruled out a faster form that the target has.
};

/// The first form that fits a gemm without a `tensor_core_obstacle`. `b_panel` is the elements of N in a panel of b if
/// b is N-major, else 0.
MmaChoice choose_mma(const ir::Gemm& gemm, const layout::WarpGrid& warps, int b_panel, const Schedule& schedule);

}  // namespace tilejit::passes
