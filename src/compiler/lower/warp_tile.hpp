#pragma once
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/layout/warp_grid.hpp"
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// One warp's share of an accumulator: bands of 16 rows, all over the same columns. Rows and columns are the product's,
/// and so the other way round in a transposed accumulator of this `shape`.
class WarpTile {
 public:
  WarpTile(const std::vector<int>& shape, const layout::WarpGrid& warps, Expr warp)
      : warps_(warps),
        warp_(std::move(warp)),
        bands_(shape[warps.transposed ? 1 : 0] / (16 * warps.rows)),
        width_(shape[warps.transposed ? 0 : 1] / warps.columns) {}

  bool is_transposed() const { return warps_.transposed; }
  int bands() const { return bands_; }
  int width() const { return width_; }
  Expr first_row(const Expr& band) const { return (band * warps_.rows + warp_ % warps_.rows) * 16; }
  Expr column_block() const { return warp_ / warps_.rows % warps_.columns; }
  Expr first_column() const { return column_block() * width_; }

  /// The accumulator's indices for a row and a column.
  std::vector<Expr> position(const Expr& row, const Expr& column) const {
    return warps_.transposed ? std::vector{column, row} : std::vector{row, column};
  }

  /// The first register of a band from `column` of the share on, in a fragment whose share is `width` wide.
  static Expr register_at(const Expr& band, const Expr& column, int width) {
    return ir::simplify((band * width + column) / 2);
  }

 private:
  layout::WarpGrid warps_;
  Expr warp_;
  int bands_;
  int width_;
};

/// The indices of element (`mn`, `k`) of a gemm's operand.
inline std::vector<Expr> operand_indices(const ir::Region& operand, bool k_major, const Expr& mn, const Expr& k) {
  return ir::indices_at(operand, k_major ? std::vector{mn, k} : std::vector{k, mn});
}

}  // namespace tilejit::lower
