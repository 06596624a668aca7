#include "gemm/main_loop.hpp"

#include "unswizzled.hpp"

namespace tilejit::kernels {
namespace {

/// A range of a factor's M or N.
T::Region part_of(const T::Tile& factor, bool k_first, int first, int count) {
  return k_first ? factor(T::all, T::slice(first, count)) : factor(T::slice(first, count), T::all);
}

/// Calls `load` for each piece of the tile at `start`, with its source and its place in the tile.
void for_each_piece(const GemmSide& side, const T::Expr& extent, const T::Expr& start,
                    const std::function<void(const T::Slice& source, int first, int count)>& load) {
  int first = 0;
  for (const int count : side.pieces()) {
    load(T::slice(T::select(start < extent - first, start + first, 0), count), first, count);
    first += count;
  }
}

}  // namespace

T::Tile MainLoop::multiply(const TilePlace& place, const T::Expr& first_step, const T::Expr& steps) const {
  if (problem_.is_packed()) return multiply_packed(place, first_step, steps);
  const int rows = tiling_.tile_m, width = tiling_.width(), depth = tiling_.tile_k;
  const T::Tile a = alloc_factor(rows, problem_.transpose_a, problem_.a_dtype, "a_tile");
  const T::Tile b = alloc_factor(width, !problem_.transpose_b, problem_.b_dtype, "b_tile");
  T::Tile sum = T::alloc_fragment({rows, width}, problem_.sum_dtype(), "sum");
  if (needs_layout()) lay_out_in_bands(sum);
  if (clears_first()) T::clear(sum);
  if (problem_.k == 0) return sum;

  const auto load = [&](const T::Expr& step) {
    const auto along_k = T::slice(step * depth, depth);
    load_a(a, place, along_k);
    for (int weight = 0; weight < problem_.weights(); ++weight) {
      const Batched& from = operands_.weights[weight].values.value();
      for_each_piece(tiling_.side_n(), operands_.n, place.column, [&](const T::Slice& along_n, int first, int count) {
        T::copy(problem_.transpose_b ? from(place.batch, along_n, along_k) : from(place.batch, along_k, along_n),
                columns_of(b, weight * tiling_.tile_n + first, count), {.read_once = tiling_.streams_b()});
      });
    }
  };
  if (const int together = tiling_.scale_steps(); together > 0) {
    for (auto stretch : T::Pipelined(steps / together, {.num_stages = 2})) {
      const BlockScales scales = BlockScales::staged(tiling_, operands_, place, first_step + stretch * together);
      for (auto step : T::Pipelined(together, {.num_stages = tiling_.stages})) {
        load(first_step + stretch * together + step);
        promote(a, b, sum, scales, step);
      }
    }
    return sum;
  }
  for (auto step : T::Pipelined(steps, {.num_stages = tiling_.stages})) {
    load(first_step + step);
    if (problem_.promotes()) {
      promote(a, b, sum, BlockScales(tiling_, operands_, place), first_step + step);
    } else {
      T::gemm(a, b, sum, gemm_options(clears_first() ? T::Expr(false) : step == 0));
    }
  }
  return sum;
}

WeightStep MainLoop::weight_step(const TilePlace& place, const T::Expr& number) const {
  return {.rows = tiling_.tile_n,
          .depth = tiling_.tile_k,
          .warps = tiling_.threads() / 32,
          .dtype = problem_.a_dtype,
          .matrix = place.batch,
          .first_row = place.column,
          .number = number,
          .read_once = tiling_.streams_b(),
          .slices = tiling_.slices()};
}

T::Tile MainLoop::alloc_transposed_sum(int columns) const {
  T::Tile sum = T::alloc_fragment({columns, tiling_.tile_m}, T::f32, "sum");
  lay_out_in_bands(sum, 0);
  T::clear(sum);
  return sum;
}

Sums MainLoop::multiply_in_slices(const TilePlace& place) const {
  const int depth = tiling_.tile_k, slices = tiling_.slices(), columns = tiling_.tile_n;
  const T::Tile a = alloc_factor(tiling_.tile_m, false, problem_.a_dtype, "a_tile");
  std::vector<T::Tile> sums;
  while (std::ssize(sums) < problem_.weights()) sums.push_back(alloc_transposed_sum(slices * columns));
  for (auto step : T::Pipelined(tiling_.steps(), {.num_stages = tiling_.stages})) {
    load_a(a, place, T::slice(step * depth, depth));
    for (int weight = 0; weight < problem_.weights(); ++weight) {
      const T::Tile b =
          unpack_weights(problem_.packed_form(), {&operands_.weights[weight].packed.value()}, weight_step(place, step));
      T::gemm(b, a, sums[weight], {.transpose_b = true, .batch = slices});
    }
  }
  const T::Tile parts =
      alloc_unswizzled({problem_.weights(), tiling_.tile_m, tiling_.slice_columns()}, T::f32, "parts");
  for (int weight = 0; weight < problem_.weights(); ++weight) {
    for (auto [j, i] : T::Parallel(slices * columns, tiling_.tile_m)) parts(weight, i, j) = sums[weight](j, i);
  }
  return [parts, slices, columns](int weight, const T::Expr& i, const T::Expr& j) {
    std::optional<T::Expr> total(parts(weight, i, j));
    for (int slice = 1; slice < slices; ++slice) total.emplace(*total + parts(weight, i, slice * columns + j));
    return *total;
  };
}

T::Tile MainLoop::multiply_packed(const TilePlace& place, const T::Expr& first_step, const T::Expr& steps) const {
  const int depth = tiling_.tile_k;
  std::vector<const PackedWeight*> weights;
  for (const GemmWeight& weight : operands_.weights) weights.push_back(&weight.packed.value());
  const T::Tile a = alloc_factor(tiling_.tile_m, false, problem_.a_dtype, "a_tile");
  const T::Tile sum = alloc_transposed_sum(tiling_.width());
  for (auto step : T::Pipelined(steps, {.num_stages = tiling_.stages})) {
    const T::Tile b = unpack_weights(problem_.packed_form(), weights, weight_step(place, first_step + step));
    load_a(a, place, T::slice((first_step + step) * depth, depth));
    T::gemm(b, a, sum, {.transpose_b = true});
  }
  return turned(sum, 0);
}

void MainLoop::load_a(const T::Tile& a, const TilePlace& place, const T::Slice& along_k) const {
  if (operands_.a_rows)
    return T::copy(operands_.a(place.batch, place.slice(tiling_.tile_m, operands_.a_rows), along_k), a);
  for_each_piece(tiling_.side_m(), operands_.m, place.row, [&](const T::Slice& along_m, int first, int count) {
    T::copy(
        problem_.transpose_a ? operands_.a(place.batch, along_k, along_m) : operands_.a(place.batch, along_m, along_k),
        part_of(a, problem_.transpose_a, first, count), {.read_once = tiling_.streams_a()});
  });
}

/// A sum that the first product overwrites keeps its registers throughout the last tile's epilogue.
bool MainLoop::clears_first() const {
  const bool is_crowded = problem_.scaling == GemmScaling::row || problem_.a_dtype == DType::i8 ||
                          problem_.has_odd_output() ||
                          (tiling_.has_three_warpgroups() && problem_.has_smooth_activation());
  const bool has_room = problem_.has_light_epilogue() && size_of(problem_.out_dtype) <= 2 &&
                        tiling_.sum_registers() <= 128 && !is_crowded;
  return problem_.promotes() || problem_.k == 0 || problem_.any_k || tiling_.teams > 1 || tiling_.is_stream_k() ||
         !has_room;
}

/// Adds one step's product to the sum in f32.
void MainLoop::promote(const T::Tile& a, const T::Tile& b, const T::Tile& sum, const BlockScales& scales,
                       const T::Expr& step) const {
  const int rows = tiling_.tile_m, columns = tiling_.product_width();
  const T::Tile product = T::alloc_fragment({rows, columns}, problem_.product_dtype(), "product");
  if (needs_layout()) lay_out_in_bands(product);
  for (int first = 0; first < tiling_.width(); first += columns) {
    T::gemm(a, columns_of(b, first, columns), product, gemm_options(true));
    const std::optional<T::Tile> factors = scales.of_rows(first, step);
    for (auto [i, j] : T::Parallel(rows, columns))
      sum(i, j + first) += factors ? product(i, j) * (*factors)(i) : product(i, j);
  }
}

T::Tile MainLoop::alloc_factor(int outer, bool k_first, DType dtype, std::string_view name) const {
  const int depth = tiling_.tile_k;
  return T::alloc_shared({k_first ? depth : outer, k_first ? outer : depth}, dtype, name);
}

T::Region MainLoop::columns_of(const T::Tile& b, int first, int count) const {
  return part_of(b, !problem_.transpose_b, first, count);
}

T::GemmOptions MainLoop::gemm_options(const T::Expr& clear) const {
  return {.transpose_a = problem_.transpose_a,
          .transpose_b = problem_.transpose_b,
          .clear_accum = clear,
          .tf32 = problem_.tf32,
          .fast_sums = problem_.fast_sums};
}

bool MainLoop::needs_layout() const {
  return tiling_.is_transposed() || problem_.gated || tiling_.product_width() != tiling_.width();
}

void MainLoop::lay_out_in_bands(const T::Tile& tile, int band_dim) const {
  const int row = band_dim, column = 1 - row;
  const int warps = tiling_.threads() / 32, band = 16 * warps;
  const std::vector<int> shape = tile.shape();
  T::annotate_layout(
      tile,
      {.threads = {{4, column, 2}, {8, row, 1}, {warps, row, 16}},
       .registers = {{2, column, 1}, {2, row, 8}, {shape[column] / 8, column, 8}, {shape[row] / band, row, band}}});
}

T::Tile MainLoop::turned(const T::Tile& tile, int band_dim) const {
  const std::vector<int> shape = tile.shape();
  T::Tile result = T::alloc_fragment({shape[1], shape[0]}, tile.dtype(), "turned");
  lay_out_in_bands(result, 1 - band_dim);
  for (auto [i, j] : T::Parallel(shape[1], shape[0])) result(i, j) = tile(j, i);
  return result;
}

}  // namespace tilejit::kernels
