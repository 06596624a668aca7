// What each step's product is multiplied by, where the operands are scaled by blocks.
#pragma once
#include "gemm/host/tiling.hpp"
#include "gemm/operands.hpp"

namespace tilejit::kernels {

class BlockScales {
 public:
  /// Each thread loads its own.
  BlockScales(const GemmTiling& tiling, const GemmOperands& operands, const TilePlace& place)
      : tiling_(tiling), operands_(operands), place_(place) {}

  /// Copies those of `scale_steps` steps to shared memory. Steps then count from `first_step`.
  static BlockScales staged(const GemmTiling& tiling, const GemmOperands& operands, const TilePlace& place,
                            const T::Expr& first_step);

  /// For each row of the GEMM that starts at this column of the sum. Empty with another scaling.
  std::optional<T::Tile> of_rows(int column, const T::Expr& step) const;

 private:
  const GemmTiling& tiling_;
  const GemmOperands& operands_;
  const TilePlace& place_;
  std::optional<T::Tile> staged_a_;
  std::vector<T::Tile> staged_b_;
};

}  // namespace tilejit::kernels
