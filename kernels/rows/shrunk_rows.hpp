#pragma once
#include "rows/tiles.hpp"

namespace tilejit::kernels {

/// Times this, the longest row of the largest values has a finite sum of squares.
inline constexpr float shrinking = 0x1p-82F;

/// Sums a block's pieces of its rows once more, where their squares have overflowed. That is rare, so each thread loads
/// two values at a time: unrolled, this would take registers that cost the usual path its occupancy.
class ShrunkRows {
 public:
  /// Takes a shrunk value, its row in the piece, and its column.
  using Terms = std::function<std::vector<T::Expr>(const T::Expr& value, const T::Expr& i, const T::Expr& column)>;

  /// The rows of `x` from `row` on, with `rank` and `start` as for `for_each_piece`.
  ShrunkRows(const RowPlan& plan, const T::Buffer& x, const T::Expr& row, const T::Expr& rank, const T::Expr& start);

  /// Runs `retry` if sum number `squares` of one of the block's rows has overflowed.
  void if_overflowed(const RowSums& sums, int squares, const std::function<void()>& retry) const;
  RowSums sum(int count, const Terms& terms) const;

  /// For each row, `shrinking` if it has overflowed, and else 1.
  const T::Tile shrink;

 private:
  const RowPlan& plan_;
  RowPlan narrow_;
  const T::Buffer x_;
  const T::Expr row_, rank_, start_;
};

}  // namespace tilejit::kernels
