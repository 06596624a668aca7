#include "gemm/epilogue.hpp"

#include "gemm/activations.hpp"
#include "quantizer.hpp"

namespace tilejit::kernels {

TileEpilogue::TileEpilogue(const GemmProblem& problem, const GemmOperands& operands, const OwnSteps& own,
                           const TilePlace& place, const T::Tile& result, ColumnLoads loads)
    : problem_(problem), operands_(operands), own_(own), place_(place), result_(result), loads_(loads) {
  if (problem.scaling != GemmScaling::row) return;
  row_scales_.emplace(T::alloc_fragment({rows_}, T::f32, "row_scales"));
  for (auto i : T::Parallel(rows_)) (*row_scales_)(i) = (*operands.a_scale)(place.batch, operands.a_row(place.row + i));
}

void TileEpilogue::store(const Sums& sums) const {
  const std::vector<Columns> columns = loads_ == ColumnLoads::early ? early_columns_ : load_columns();
  const T::Tile values = operands_.out_scale ? T::alloc_fragment({rows_, columns_}, T::f32, "values") : result_;
  for (auto [i, j] : T::Parallel(rows_, columns_)) {
    const auto product = [&, i = i, j = j](int weight) {
      return linear(sums(weight, i, j), operands_.weights[weight], columns[weight], i, j);
    };
    const auto first = activated(product(0), problem_.activation, problem_.out_dtype);
    const auto value = finished(own_.gate        ? own_.gate(first, product(1))
                                : problem_.gated ? first * product(1)
                                                 : first,
                                i, j);
    values(i, j) = operands_.out_scale ? T::select(place_.column + j < operands_.n, value, 0) : value;
  }
  if (operands_.out_scale) quantize(values);
  T::copy(result_,
          operands_.out(place_.batch, place_.slice(rows_, operands_.out_rows), T::slice(place_.column, columns_)));
}

/// The tile is one block wide.
void TileEpilogue::quantize(const T::Tile& values) const {
  const Quantizer quantizer{problem_.out_dtype, problem_.power_of_two_scales};
  const T::Tile factors = T::alloc_fragment({rows_}, T::f32, "factors");
  T::reduce_absmax(values, factors, {.propagate_nan = true});
  for (auto i : T::Parallel(rows_)) {
    const auto scale = quantizer.scale_for(factors(i));
    (*operands_.out_scale)(place_.batch, out_row(i), place_.column / scale_block) = scale;
    factors(i) = 1 / scale;
  }
  for (auto [i, j] : T::Parallel(rows_, columns_)) result_(i, j) = quantizer.code_for(values(i, j), factors(i));
}

std::vector<TileEpilogue::Columns> TileEpilogue::load_columns() const {
  const auto load = [&](const Batched& vector, std::string_view name) {
    T::Tile tile = loads_ == ColumnLoads::through_shared ? T::alloc_shared({columns_}, vector.dtype(), name)
                                                         : T::alloc_fragment({columns_}, vector.dtype(), name);
    T::copy(vector(place_.batch, T::slice(place_.column, columns_)), tile);
    return tile;
  };
  std::vector<Columns> all;
  for (const GemmWeight& weight : operands_.weights) {
    Columns& columns = all.emplace_back();
    if (problem_.scaling == GemmScaling::row) columns.scale.emplace(load(*weight.scale, "column_scales"));
    if (weight.packed && weight.packed->row_scales)
      columns.scale.emplace(load(*weight.packed->row_scales, "column_scales"));
    if (weight.bias) columns.bias.emplace(load(*weight.bias, "biases"));
  }
  return all;
}

T::Expr TileEpilogue::linear(const T::Expr& sum, const GemmWeight& weight, const Columns& columns, const T::Expr& i,
                             const T::Expr& j) const {
  const auto scaled = [&]() -> T::Expr {
    if (problem_.scaling == GemmScaling::tensor) return sum * ((*operands_.a_scale)(0, 0) * (*weight.scale)(0, 0));
    if (columns.scale) return (row_scales_ ? sum * (*row_scales_)(i) : sum) * (*columns.scale)(j);
    return problem_.out_dtype == T::i32 ? sum : T::cast(T::f32, sum);
  }();
  return columns.bias ? scaled + (*columns.bias)(j) : scaled;
}

T::Expr TileEpilogue::finished(const T::Expr& value, const T::Expr& i, const T::Expr& j) const {
  const auto row = out_row(i), column = place_.column + j;
  const auto sum = operands_.residual ? value + (*operands_.residual)(place_.batch, row, column) : value;
  if (!own_.epilogue) return sum;
  const auto before_end = row < operands_.out_height && column < operands_.n;
  const auto inside = operands_.out_rows ? row >= 0 && before_end : before_end;
  return T::with_write_mask(inside, [&] { return own_.epilogue(sum, {place_.batch, row, column, inside}); });
}

}  // namespace tilejit::kernels
