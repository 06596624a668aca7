#include "gemm/row_passes.hpp"

#include <limits>

#include "quantizer.hpp"

namespace tilejit::kernels {
namespace {

constexpr T::KernelOptions row_pass{.threads = 256, .order = T::BlockOrder::linear, .early_start = true};

}  // namespace

GemmOperands with_reordered_inputs(const GemmProblem& problem, const GemmOperands& operands, const GroupTiles* groups,
                                   int tile_m) {
  constexpr int rows = 8, columns = 256;
  const Batched reordered = Batched::workspace("reordered", planes_of(problem, operands.batch),
                                               {operands.m, problem.packed_form().k}, problem.a_dtype);
  const auto reorder = [&](const TilePlace& place, const T::Expr& first) {
    for (auto [i, j] : T::Parallel(rows, columns)) {
      const auto row = place.row_at(first + i, operands.m), column = place.column + j;
      const auto input = [&](const GemmWeight& weight) { return weight.packed->order.value()(place.batch, column); };
      const auto agree = input(operands.weights.front()) == input(operands.weights.back());
      if (problem.gated) T::expect(agree, "the gate and up weights must have the same g_idx; they differ at", column);
      reordered(place.batch, row, column) =
          T::select(agree, operands.a(place.batch, operands.a_row(row), input(operands.weights.front())),
                    std::numeric_limits<float>::quiet_NaN());
    }
  };
  const int chunks = T::ceildiv(problem.k, columns);
  if (groups != nullptr) {
    for (auto [chunk, band, tile] : T::Kernel(chunks, tile_m / rows, groups->most(), row_pass)) {
      T::If(tile < groups->count(), [&, chunk = chunk, band = band, tile = tile] {
        reorder(groups->place(tile, chunk * columns), band * rows);
      });
    }
  } else {
    for (auto [chunk, band, plane] : T::Kernel(chunks, T::ceildiv(operands.m, rows), operands.batch, row_pass))
      reorder({plane, band * rows, chunk * columns}, 0);
  }
  return {operands.m,   operands.n,        operands.k,       operands.batch,    operands.out_height,
          reordered,    std::nullopt,      operands.weights, operands.residual, operands.group_sizes,
          std::nullopt, operands.out_rows, operands.out,     operands.out_scale};
}

GemmOperands with_unquantized_output(const GemmProblem& problem, const GemmOperands& operands) {
  const Batched out = Batched::workspace("unquantized", planes_of(problem, operands.batch),
                                         {operands.out_height, operands.n}, problem.before_token_scales().out_dtype);
  return {operands.m,
          operands.n,
          operands.k,
          operands.batch,
          operands.out_height,
          operands.a,
          operands.a_scale,
          operands.weights,
          operands.residual,
          operands.group_sizes,
          operands.a_rows,
          operands.out_rows,
          out};
}

void quantize_tokens(const GemmProblem& problem, const Batched& unquantized, const GemmOperands& operands,
                     const GroupTiles* groups) {
  constexpr int width = 2048;
  const Quantizer quantizer{problem.out_dtype, problem.power_of_two_scales};
  const auto chunks = T::ceildiv(operands.n, width);
  for (auto [own_row, plane] : T::Kernel(operands.m, planes_of(problem, operands.batch).value_or(1), row_pass)) {
    if (groups != nullptr) T::If(own_row >= groups->end(), [] { T::Return(); });
    const auto row = operands.out_row(own_row);
    const T::Tile values = T::alloc_fragment({width}, T::f32, "values"), top = T::alloc_fragment({1}, T::f32, "top");
    T::clear(top);
    for (auto chunk : T::Serial(chunks)) {
      T::copy(unquantized(plane, row, chunk * width), values);
      T::reduce_absmax(values, top, {.clear = false, .propagate_nan = true});
    }
    const auto scale = quantizer.scale_for(top(0));
    operands.out_scale.value()(plane, row) = scale;
    for (auto chunk : T::Serial(chunks)) {
      for (auto j : T::Parallel(width))
        operands.out(plane, row, chunk * width + j) =
            quantizer.code_for(unquantized(plane, row, chunk * width + j), 1 / scale);
    }
  }
}

}  // namespace tilejit::kernels
