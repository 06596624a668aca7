#include "rows/shrunk_rows.hpp"

namespace tilejit::kernels {

ShrunkRows::ShrunkRows(const RowPlan& plan, const T::Buffer& x, const T::Expr& row, const T::Expr& rank,
                       const T::Expr& start)
    : shrink(alloc_per_row(plan, "shrink")), plan_(plan), narrow_(plan), x_(x), row_(row), rank_(rank), start_(start) {
  narrow_.steps = 1;
  narrow_.vector = std::min(plan.vector, 2);
}

void ShrunkRows::if_overflowed(const RowSums& sums, int squares, const std::function<void()>& retry) const {
  const auto least = T::alloc_fragment({1}, T::f32, "least");
  for (auto i : T::Parallel(plan_.rows)) shrink(i) = T::select(sums(squares, i) < T::infinity(T::f32), 1.0F, shrinking);
  T::reduce_min(shrink, least);
  T::If(least(0) < 1, retry);
}

RowSums ShrunkRows::sum(int count, const Terms& terms) const {
  RowSums sums(narrow_, count);
  const T::Tile some = alloc_piece(narrow_, "some");
  for_each_piece(plan_, rank_, start_, [&](const T::Expr& column) {
    for (auto step : T::Serial(plan_.width() / narrow_.width())) {
      const auto first = column + step * narrow_.width();
      T::copy(x_(row_, first), some);
      sums.add([&](const T::Expr& i, const T::Expr& j) { return terms(some(i, j) * shrink(i), i, first + j); });
    }
  });
  return sums;
}

}  // namespace tilejit::kernels
