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

  bool are_copied() const;
  /// Of vector `number`, for a row whose pieces begin at the column `start`.
  T::Expr operator()(std::size_t number, const T::Expr& start, const T::Expr& column) const;

 private:
  const RowPlan& plan_;
  std::vector<std::optional<T::Buffer>> sources_;
};

}  // namespace tilejit::kernels
