// The fragments and loops that the row kernels have in common.
#pragma once
#include <functional>
#include <optional>
#include <tilejit/lang.hpp>

#include "rows/host/plan.hpp"
#include "tensor_if.hpp"

namespace tilejit::kernels {

namespace T = lang;

/// `plan.length` and `plan.iterations`, which for `any_length` are known at launch.
T::Expr length_of(const RowPlan& plan);
T::Expr iterations_of(const RowPlan& plan);

/// The count of x's rows, and x as a matrix, whatever `plan.row_dims`. The second declares it.
T::Expr rows_of(const RowPlan& plan);
T::Buffer declare_x(const RowPlan& plan);

/// f32.
inline T::Expr one_over(const T::Expr& count) { return 1.0F / T::cast(T::f32, count); }

/// The grid's first index is a block's rank in its cluster.
T::KernelOptions kernel_options(const RowPlan& plan, bool has_coefficients = false);

/// [rows, width].
T::Tile alloc_piece(const RowPlan& plan, std::string_view name, DType dtype = T::f32);
/// f32 [rows].
T::Tile alloc_per_row(const RowPlan& plan, std::string_view name);

/// Traces `body(first_column)` for each piece of the block with this rank. The row's first piece is at `start`.
void for_each_piece(const RowPlan& plan, const T::Expr& rank, const T::Expr& start,
                    const std::function<void(const T::Expr&)>& body);

/// One or two running sums along each row, over the whole cluster. Two share one reduction.
class RowSums {
 public:
  using Terms = std::function<std::vector<T::Expr>(const T::Expr& i, const T::Expr& j)>;

  /// They start at 0.
  RowSums(const RowPlan& plan, int count);

  /// `terms` gives a value for each sum, at each position of a piece.
  void add(const Terms& terms) const;
  /// Sum number `sum` of row `i`.
  T::Element operator()(int sum, const T::Expr& i) const { return sums_(sum, i); }

 private:
  const RowPlan& plan_;
  int count_;
  T::Tile sums_;
};

}  // namespace tilejit::kernels
