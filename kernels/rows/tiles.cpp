#include "rows/tiles.hpp"

namespace tilejit::kernels {
namespace {

/// A row's threads take its vectors in turn. `row_dim` is the dimension of the rows; the columns follow it.
T::FragmentLayout piece_layout(const RowPlan& plan, int row_dim) {
  const int column_dim = row_dim + 1;
  return {.threads = {{plan.threads, column_dim, plan.vector}, {plan.rows, row_dim, 1}},
          .registers = {{plan.vector, column_dim, 1}, {plan.steps, column_dim, plan.threads * plan.vector}}};
}

/// Each of a row's threads has a copy.
T::FragmentLayout per_row_layout(const RowPlan& plan, int row_dim) {
  return {.threads = {{plan.threads, T::replicated}, {plan.rows, row_dim, 1}}};
}

/// Adds dimension 0, which stays within a thread.
T::FragmentLayout stacked(T::FragmentLayout layout, int count) {
  layout.registers.push_back({count, 0, 1});
  return layout;
}

T::Tile alloc(const T::Extents& shape, std::string_view name, const T::FragmentLayout& layout, DType dtype = T::f32) {
  T::Tile tile = T::alloc_fragment(shape, dtype, name);
  T::annotate_layout(tile, layout);
  return tile;
}

std::vector<T::Expr> row_extents(const RowPlan& plan) {
  if (plan.row_dims == 1) return {T::dynamic("rows")};
  std::vector<T::Expr> extents;
  extents.reserve(plan.row_dims);
  for (int dim = 0; dim < plan.row_dims; ++dim) extents.push_back(T::dynamic("rows " + std::to_string(dim)));
  return extents;
}

}  // namespace

T::Expr rows_of(const RowPlan& plan) {
  std::optional<T::Expr> count;
  for (const T::Expr& extent : row_extents(plan)) count.emplace(count ? *count * extent : extent);
  return count.value();
}

T::Buffer declare_x(const RowPlan& plan) {
  std::vector<T::Expr> shape = row_extents(plan);
  shape.push_back(length_of(plan));
  const T::Tensor x("x", shape, plan.dtype);
  return plan.row_dims == 1 ? T::Buffer(x) : T::reshape(x, {rows_of(plan), length_of(plan)});
}

T::Expr length_of(const RowPlan& plan) { return plan.any_length ? T::dynamic("N") : T::Expr(plan.length); }

T::Expr iterations_of(const RowPlan& plan) {
  return plan.any_length ? T::ceildiv(length_of(plan), plan.cluster * plan.width()) : T::Expr(plan.iterations);
}

T::KernelOptions kernel_options(const RowPlan& plan, bool has_coefficients) {
  // A kernel that starts early can't move loads above its stores, so each step would wait for its coefficients.
  constexpr int most_steps = 4;
  return {.threads = plan.threads * plan.rows,
          .order = T::BlockOrder::linear,
          .cluster = plan.cluster,
          .early_start = !has_coefficients || plan.steps <= most_steps};
}

T::Tile alloc_piece(const RowPlan& plan, std::string_view name, DType dtype) {
  return alloc({plan.rows, plan.width()}, name, piece_layout(plan, 0), dtype);
}

T::Tile alloc_per_row(const RowPlan& plan, std::string_view name) {
  return alloc({plan.rows}, name, per_row_layout(plan, 0));
}

void for_each_piece(const RowPlan& plan, const T::Expr& rank, const T::Expr& start,
                    const std::function<void(const T::Expr&)>& body) {
  if (plan.iterations == 1) return body(start + rank * plan.width());
  for (auto iteration : T::Serial(iterations_of(plan))) body(start + (iteration * plan.cluster + rank) * plan.width());
}

RowSums::RowSums(const RowPlan& plan, int count)
    : plan_(plan), count_(count), sums_(alloc({count, plan.rows}, "sums", stacked(per_row_layout(plan, 1), count))) {
  T::clear(sums_);
}

void RowSums::add(const Terms& terms) const {
  const auto tile = alloc({count_, plan_.rows, plan_.width()}, "terms", stacked(piece_layout(plan_, 1), count_));
  for (auto [sum, i, j] : T::Parallel(count_, plan_.rows, plan_.width())) {
    const std::vector<T::Expr> values = terms(i, j);
    tile(sum, i, j) = count_ == 1 ? values.at(0) : T::select(sum == 0, values.at(0), values.at(1));
  }
  T::reduce_sum(tile, sums_, {.clear = false, .cluster = plan_.cluster > 1});
}

}  // namespace tilejit::kernels
