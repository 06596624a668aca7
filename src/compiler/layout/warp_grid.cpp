#include "compiler/layout/warp_grid.hpp"

#include <array>

namespace tilejit::layout {
namespace {

constexpr int row = 0;
constexpr int column = 1;

/// Each quad of lanes holds 4 runs of `run` neighbours in a row.
FragmentLayout operand_layout(int m, int n, int run, const WarpGrid& warps, bool split_columns) {
  const int width = split_columns ? n / warps.columns : n;
  return canonical({
      .shape = {m, n},
      .threads = {{4, column, run},
                  {8, row, 1},
                  {warps.rows, row, 16},
                  {warps.columns, split_columns ? column : replicated, width},
                  {warps.replicas, replicated, 0}},
      .registers = {{run, column, 1},
                    {2, row, 8},
                    {width / (4 * run), column, 4 * run},
                    {m / (16 * warps.rows), row, 16 * warps.rows}},
  });
}

}  // namespace

FragmentLayout accumulator_layout(int m, int n, const WarpGrid& warps) {
  const FragmentLayout product = operand_layout(m, n, 2, warps, true);
  return warps.transposed ? project(product, std::array{column, row}) : product;
}

FragmentLayout left_operand_layout(int m, int k, int element_bytes, const WarpGrid& warps) {
  return operand_layout(m, k, 4 / element_bytes, warps, false);
}

FragmentLayout right_operand_layout(int k, int n, int element_bytes, const WarpGrid& warps) {
  const int run = 4 / element_bytes;
  const int width = n / warps.columns;
  return canonical({
      .shape = {k, n},
      .threads = {{4, row, run},
                  {8, column, 1},
                  {warps.rows, replicated, 0},
                  {warps.columns, column, width},
                  {warps.replicas, replicated, 0}},
      .registers = {{run, row, 1}, {2, row, 4 * run}, {width / 8, column, 8}, {k / (8 * run), row, 8 * run}},
  });
}

std::vector<WarpGrid> warp_grids(int m, int n, int warps) {
  std::vector<WarpGrid> grids;
  for (int rows = 1; rows <= warps; ++rows) {
    for (int columns = 1; rows * columns <= warps; ++columns) {
      if (warps % (rows * columns) == 0 && m % (16 * rows) == 0 && n % (8 * columns) == 0) {
        grids.push_back({rows, columns, warps / (rows * columns)});
      }
    }
  }
  return grids;
}

std::optional<WarpGrid> warp_grid_of(const FragmentLayout& layout) {
  if (layout.shape.size() != 2) return std::nullopt;
  for (const bool transposed : {false, true}) {
    const int m = layout.shape[transposed ? column : row];
    const int n = layout.shape[transposed ? row : column];
    for (WarpGrid warps : warp_grids(m, n, slot_count(layout.threads) / warp_size)) {
      warps.transposed = transposed;
      if (accumulator_layout(m, n, warps) == layout) return warps;
    }
  }
  return std::nullopt;
}

}  // namespace tilejit::layout
