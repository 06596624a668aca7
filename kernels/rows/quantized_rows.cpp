#include "rows/quantized_rows.hpp"

#include "quantizer.hpp"
#include "rows/kernels.hpp"

namespace tilejit::kernels {
namespace {

Quantizer quantizer_of(const QuantizedRows& rows) { return {rows.format.dtype, rows.format.power_of_two_scales}; }

void store_codes(const QuantizedRows& rows, const T::Tile& values, const T::Expr& column,
                 const std::function<T::Expr(const T::Expr& i, const T::Expr& j)>& one_over_scale) {
  for (auto [i, j] : T::Parallel(rows.plan.rows, rows.plan.width()))
    rows.out(rows.first_row + i, column + j) = quantizer_of(rows).code_for(values(i, j), one_over_scale(i, j));
}

void store_blocks(const QuantizedRows& rows, const T::Tile& values, const T::Expr& column) {
  const int blocks = rows.plan.width() / scale_block;
  const T::Tile factors = T::alloc_fragment({rows.plan.rows, blocks}, T::f32, "factors");
  T::reduce_absmax(T::reshape(values, {rows.plan.rows, blocks, scale_block}), factors, {.propagate_nan = true});
  for (auto [i, block] : T::Parallel(rows.plan.rows, blocks)) {
    const auto scale = quantizer_of(rows).scale_for(factors(i, block));
    rows.scales(rows.first_row + i, column / scale_block + block) = scale;
    factors(i, block) = 1 / scale;
  }
  store_codes(rows, values, column, [&](const T::Expr& i, const T::Expr& j) { return factors(i, j / scale_block); });
}

}  // namespace

std::optional<T::Tensor> declare_out_scale(const RowPlan& plan, const QuantizedOut& format, const T::Expr& rows) {
  const bool by_block = format.scaling == OutScaling::block;
  return tensor_if(format.scaling != OutScaling::none, "out_scale",
                   by_block ? T::Extents{rows, T::ceildiv(length_of(plan), scale_block)} : T::Extents{rows}, T::f32);
}

void QuantizedRows::store(const std::function<T::Tile(const T::Expr& column)>& piece_at) const {
  if (format.scaling == OutScaling::block)
    return for_each_piece(plan, rank, 0, [&](const T::Expr& column) { store_blocks(*this, piece_at(column), column); });

  const T::Tile factors = alloc_per_row(plan, "factors");
  std::optional<T::Tile> values;
  T::clear(factors);
  for_each_piece(plan, rank, 0, [&](const T::Expr& column) {
    T::reduce_absmax(values.emplace(piece_at(column)), factors,
                     {.clear = false, .propagate_nan = true, .cluster = plan.cluster > 1});
  });
  for (auto i : T::Parallel(plan.rows)) {
    const auto scale = quantizer_of(*this).scale_for(factors(i));
    T::If(rank == 0, [&] { scales(first_row + i) = scale; });
    factors(i) = 1 / scale;
  }
  for_each_piece(plan, rank, 0, [&](const T::Expr& column) {
    store_codes(*this, plan.iterations == 1 ? *values : piece_at(column), column,
                [&](const T::Expr& i, const T::Expr& /*j*/) { return factors(i); });
  });
}

void quantize_rows(const RowPlan& plan, const QuantizedOut& format, const T::Expr& rows, const T::Buffer& x,
                   const T::Buffer& out, const T::Buffer& scales) {
  for (auto [rank, group] : T::Kernel(plan.cluster, T::ceildiv(rows, plan.rows), kernel_options(plan))) {
    const auto row = group * plan.rows;
    QuantizedRows{plan, format, out, scales, row, rank}.store([&](const T::Expr& column) {
      T::Tile values = alloc_piece(plan, "values");
      T::copy(x(row, column), values);
      return values;
    });
  }
}

void trace_quantize(const RowPlan& plan, const QuantizedOut& format) {
  const auto rows = T::dynamic("rows");
  const T::Tensor x("x", {rows, length_of(plan)}, plan.dtype), out("out", {rows, length_of(plan)}, format.dtype);
  quantize_rows(plan, format, rows, x, out, declare_out_scale(plan, format, rows).value());
}

}  // namespace tilejit::kernels
