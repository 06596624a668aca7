#include "gemm/row_passes.hpp"

#include <limits>

#include "gemm/epilogue.hpp"
#include "quantizer.hpp"
#include "rows/kernels.hpp"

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
  return {operands.m,   operands.n,        operands.k,       operands.batch,     operands.out_height,
          reordered,    std::nullopt,      operands.weights, operands.residual,  operands.group_sizes,
          std::nullopt, operands.out_rows, operands.out,     operands.out_scale, operands.norm};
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

void normalize_output(const GemmTiling& tiling, const GemmOperands& operands, const OwnSteps& own,
                      const SumsAt& sums_at) {
  const GemmProblem& problem = tiling.problem;
  // With few rows latency counts, so each gets as many threads as can load at once.
  const bool has_few_rows = problem.m <= tiling.gpu.sm_count && !problem.batch_invariant;
  const bool hurries = sums_at || (has_few_rows && problem.has_rows_for_one_block());
  const int threads = std::min(T::ceildiv(problem.n, 8 * 32) * 32, 1024);
  const RowTuning tuning =
      hurries ? RowTuning{.threads = threads, .rows = 1, .cluster = 1, .storage = RowStorage::registers}
              : RowTuning{.cluster = 1};
  RowPlan plan = plan_forward({RmsNorm::name, problem.out_dtype, problem.n, tiling.gpu}, tuning);
  plan.weight_dtype = problem.norm_dtype;
  const auto& [normed, weight, eps] = operands.norm.value();
  RmsRows rows{operands.m, operands.out.buffer(), normed, weight, eps};
  rows.loads_weight_first = hurries && plan.iterations == 1;
  if (sums_at) {
    rows.make_piece = [&](const T::Tile& values, const T::Expr& row, const T::Expr& column) {
      const TilePlace place{0, row, column};
      const T::Tile result = alloc_piece(plan, "result", problem.out_dtype);
      TileEpilogue(problem, operands, own, place, result, ColumnLoads::late).store(sums_at(place));
      for (auto [i, j] : T::Parallel(plan.rows, plan.width()))
        values(i, j) = T::select(column + j < problem.n, result(i, j), 0);
    };
  }
  rows.normalize(plan);
}

}  // namespace tilejit::kernels
