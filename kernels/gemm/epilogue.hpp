// From a tile's sums to its output.
#pragma once
#include "gemm/operands.hpp"

namespace tilejit::kernels {

/// How biases and column scales reach the epilogue.
enum class ColumnLoads : std::uint8_t {
  early,           ///< Into registers, before the main loop. A thread of a transposed tile has few columns.
  through_shared,  ///< Where a producer can put them early.
  late,
};

/// Made before the sums are, since it starts the loads that the main loop can hide.
class TileEpilogue {
 public:
  /// `result` is a fragment in the output's dtype, and is laid out like the sums.
  TileEpilogue(const GemmProblem& problem, const GemmOperands& operands, const OwnSteps& own, const TilePlace& place,
               const T::Tile& result, ColumnLoads loads);

  void store(const Sums& sums) const;

 private:
  /// What each column of one weight is scaled by and shifted by.
  struct Columns {
    std::optional<T::Tile> scale, bias;
  };

  std::vector<Columns> load_columns() const;
  T::Expr linear(const T::Expr& sum, const GemmWeight& weight, const Columns& columns, const T::Expr& i,
                 const T::Expr& j) const;
  T::Expr finished(const T::Expr& value, const T::Expr& i, const T::Expr& j) const;
  void quantize(const T::Tile& values) const;
  T::Expr out_row(const T::Expr& i) const { return operands_.out_row(place_.row_at(i, operands_.m)); }

  const GemmProblem& problem_;
  const GemmOperands& operands_;
  const OwnSteps& own_;
  const TilePlace place_;
  const T::Tile result_;
  const ColumnLoads loads_;
  const int rows_ = result_.shape()[0], columns_ = result_.shape()[1];
  const std::vector<Columns> early_columns_ = loads_ == ColumnLoads::early ? load_columns() : std::vector<Columns>();
  std::optional<T::Tile> row_scales_;
};

}  // namespace tilejit::kernels
