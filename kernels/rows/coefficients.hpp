// A norm's weight and bias, as the pieces of a row read them.
#pragma once
#include "rows/tiles.hpp"

namespace tilejit::kernels {

/// Vectors with a value for each column. Rows of a widened plan start anywhere within an access, and a vector can't be
/// aligned for them all. So a kernel of its own first makes a copy for each such start.
class Coefficients {
 public:
  /// Stands before the kernel that reads them. Any of `vectors` may be absent.
  Coefficients(const RowPlan& plan, const std::vector<std::optional<T::Tensor>>& vectors);

  /// Gives the element of vector `number` for row `i` and column `j` of a piece.
  using Reader = std::function<T::Expr(std::size_t number, const T::Expr& i, const T::Expr& j)>;
  /// For the piece at `column`, of a row whose pieces begin at the column `start`. It reads where it is used.
  Reader at(const T::Expr& start, const T::Expr& column) const;
  /// The same for a piece of `part`, but it loads them now.
  Reader load(const RowPlan& part, const T::Expr& start, const T::Expr& column) const;

 private:
  const RowPlan& plan_;
  std::vector<std::optional<T::Buffer>> sources_;
};

}  // namespace tilejit::kernels
