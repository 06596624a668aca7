#include "gemm/block_scales.hpp"

#include "unswizzled.hpp"

namespace tilejit::kernels {

BlockScales BlockScales::staged(const GemmTiling& tiling, const GemmOperands& operands, const TilePlace& place,
                                const T::Expr& first_step) {
  const int steps = tiling.scale_steps(), blocks = T::ceildiv(tiling.tile_n, scale_block);
  const auto stage = [&](const Batched& scales, const T::Slice& rows, int count, std::string_view name) {
    T::Tile tile = alloc_unswizzled({count, steps}, T::f32, name);
    T::copy(scales(place.batch, rows, T::slice(first_step, steps)), tile);
    return tile;
  };
  BlockScales result(tiling, operands, place);
  const T::Slice rows =
      operands.a_rows ? place.slice(tiling.tile_m, operands.a_rows) : T::slice(place.row, tiling.tile_m);
  result.staged_a_.emplace(stage(*operands.a_scale, rows, tiling.tile_m, "a_scales"));
  for (const GemmWeight& weight : operands.weights)
    result.staged_b_.push_back(stage(*weight.scale, T::slice(place.column / scale_block, blocks), blocks, "b_scales"));
  return result;
}

std::optional<T::Tile> BlockScales::of_rows(int column, const T::Expr& step) const {
  if (tiling_.problem.scaling != GemmScaling::block) return std::nullopt;
  const int weight = column / tiling_.tile_n, within = column % tiling_.tile_n;
  T::Tile factors = T::alloc_fragment({tiling_.tile_m}, T::f32, "factors");
  for (auto i : T::Parallel(tiling_.tile_m)) {
    factors(i) =
        staged_a_ ? (*staged_a_)(i, step) * staged_b_[weight](within / scale_block, step)
                  : (*operands_.a_scale)(place_.batch, operands_.a_row(place_.row + i), step) *
                        (*operands_.weights[weight].scale)(place_.batch, (place_.column + within) / scale_block, step);
  }
  return factors;
}

}  // namespace tilejit::kernels
