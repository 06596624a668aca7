// The register layouts of tensor-core operands. wgmma uses those of mma.sync, with warps stacked in fours.
#pragma once
#include <optional>

#include "compiler/layout/fragment_layout.hpp"

namespace tilejit::layout {

inline constexpr int warp_size = 32;
inline constexpr int warpgroup_size = 128;
inline constexpr int max_block_threads = 1024;

/// How warps share an M x N product. Warp w works on every `rows`-th band of 16 rows from band `w % rows`, within
/// column block `w / rows % columns`. Warps beyond `rows * columns` repeat the work.
struct WarpGrid {
  int rows = 1;
  int columns = 1;
  int replicas = 1;
  bool transposed = false;  ///< The accumulator is N x M, and holds the product's transpose.
  bool operator==(const WarpGrid&) const = default;
};

FragmentLayout accumulator_layout(int m, int n, const WarpGrid& warps);

/// For 16-bit elements and one column of warps this is the accumulator's layout, so chained products need no shuffle.
FragmentLayout left_operand_layout(int m, int k, int element_bytes, const WarpGrid& warps);

/// The K x N operand of mma.sync, as ldmatrix leaves it: all of N for one step along K, then the next step.
FragmentLayout right_operand_layout(int k, int n, int element_bytes, const WarpGrid& warps);

/// Every way for this many warps to share an M x N product.
std::vector<WarpGrid> warp_grids(int m, int n, int warps);

/// The grid for which `layout` is an accumulator's, transposed or not, if there is one.
std::optional<WarpGrid> warp_grid_of(const FragmentLayout& layout);

}  // namespace tilejit::layout
