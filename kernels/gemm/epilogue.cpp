#include "gemm/epilogue.hpp"

namespace tilejit::kernels {
namespace {

/// x * sigmoid(2 * y). The hardware's tanh errs by about as much as rounding x to f16 does.
T::Expr gate(const T::Expr& x, const T::Expr& y, DType out) {
  if (out == T::f32) return x * T::sigmoid(2 * y);
  const auto half = 0.5F * x;
  return half + half * T::fast_tanh(y);
}

T::Expr activated(const T::Expr& x, GemmActivation activation, DType out) {
  constexpr float root = 0.7978845608F;  // of 2 / pi
  switch (activation) {
    case GemmActivation::relu: return T::max(x, 0, {.propagate_nan = true});
    case GemmActivation::gelu: return gate(x, x * (root + root * 0.044715F * (x * x)), out);
    case GemmActivation::silu: return gate(x, 0.5F * x, out);
    default: return x;
  }
}

}  // namespace

TileEpilogue::TileEpilogue(const GemmProblem& problem, const GemmOperands& operands, const GemmEpilogue& own,
                           const TilePlace& place, const T::Tile& result)
    : problem_(problem), operands_(operands), own_(own), place_(place), result_(result) {
  if (problem.scaling != GemmScaling::row) return;
  row_scales_.emplace(T::alloc_fragment({rows_}, T::f32, "row_scales"));
  T::copy((*operands.a_scale)(place.batch, T::slice(place.row, rows_)), *row_scales_);
}

void TileEpilogue::store(const Sums& sums, bool prefetch) const {
  std::vector<Columns> columns;
  for (const GemmWeight& weight : operands_.weights) columns.push_back(load_columns(weight, prefetch));
  for (auto [i, j] : T::Parallel(rows_, columns_)) {
    const auto product = [&, i = i, j = j](int weight) {
      return linear(sums(weight, i, j), operands_.weights[weight], columns[weight], i, j);
    };
    const auto first = activated(product(0), problem_.activation, problem_.out_dtype);
    const auto value = finished(problem_.gated ? first * product(1) : first, i, j);
    result_(i, j) = value;
  }
  T::copy(result_, operands_.out(place_.batch, T::slice(place_.row, rows_, {.valid = place_.rows}),
                                 T::slice(place_.column, columns_)));
}

TileEpilogue::Columns TileEpilogue::load_columns(const GemmWeight& weight, bool prefetch) const {
  const auto load = [&](const Batched& vector, std::string_view name) {
    T::Tile tile = prefetch ? T::alloc_shared({columns_}, vector.dtype(), name)
                            : T::alloc_fragment({columns_}, vector.dtype(), name);
    T::copy(vector(place_.batch, T::slice(place_.column, columns_)), tile);
    return tile;
  };
  Columns columns;
  if (row_scales_) columns.scale.emplace(load(*weight.scale, "column_scales"));
  if (weight.bias) columns.bias.emplace(load(*weight.bias, "biases"));
  return columns;
}

T::Expr TileEpilogue::linear(const T::Expr& sum, const GemmWeight& weight, const Columns& columns, const T::Expr& i,
                             const T::Expr& j) const {
  const auto scaled = [&]() -> T::Expr {
    if (problem_.scaling == GemmScaling::tensor) return sum * ((*operands_.a_scale)(0, 0) * (*weight.scale)(0, 0));
    if (row_scales_) return sum * (*row_scales_)(i) * (*columns.scale)(j);
    return problem_.out_dtype == T::i32 ? sum : T::cast(T::f32, sum);
  }();
  return columns.bias ? scaled + (*columns.bias)(j) : scaled;
}

T::Expr TileEpilogue::finished(const T::Expr& value, const T::Expr& i, const T::Expr& j) const {
  // Rows past the end of a group are another tile's, so they are moved outside every tensor.
  const auto row = place_.rows ? T::select(i < *place_.rows, place_.row + i, operands_.m) : place_.row + i;
  const auto column = place_.column + j;
  const auto sum = operands_.residual ? value + (*operands_.residual)(place_.batch, row, column) : value;
  if (!own_) return sum;
  const auto inside = row < operands_.m && column < operands_.n;
  return T::with_write_mask(inside, [&] { return own_(sum, {place_.batch, row, column, inside}); });
}

}  // namespace tilejit::kernels
