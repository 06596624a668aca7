// From a tile's place to its sums.
#pragma once
#include "gemm/block_scales.hpp"
#include "gemm/host/tiling.hpp"
#include "gemm/operands.hpp"

namespace tilejit::kernels {

class MainLoop {
 public:
  MainLoop(const GemmTiling& tiling, const GemmOperands& operands) : tiling_(tiling), operands_(operands) {}

  /// The [tile_m, width] sums of some steps along K.
  T::Tile multiply(const TilePlace& place, const T::Expr& first_step, const T::Expr& steps) const;
  /// The sums of all of K, for the schedule `sliced_k`.
  Sums multiply_in_slices(const TilePlace& place) const;

  /// An accumulator whose warps take whole bands in turn. A thread then holds the same places in every range of columns
  /// that the tile is cut into.
  void lay_out_in_bands(const T::Tile& tile) const { lay_out_in_bands(tile, tiling_.is_transposed() ? 1 : 0); }
  /// The transpose of a tile whose bands run along `band_dim`, in the same registers.
  T::Tile turned(const T::Tile& tile, int band_dim) const;

 private:
  void lay_out_in_bands(const T::Tile& tile, int band_dim) const;
  bool needs_layout() const;
  bool clears_first() const;
  WeightStep weight_step(const TilePlace& place, const T::Expr& number) const;
  T::Tile alloc_transposed_sum(int columns) const;
  T::Tile multiply_packed(const TilePlace& place, const T::Expr& first_step, const T::Expr& steps) const;
  void load_a(const T::Tile& a, const TilePlace& place, const T::Slice& along_k) const;
  void promote(const T::Tile& a, const T::Tile& b, const T::Tile& sum, const BlockScales& scales,
               const T::Expr& step) const;
  T::Tile alloc_factor(int outer, bool k_first, DType dtype, std::string_view name) const;
  T::Region columns_of(const T::Tile& b, int first, int count) const;
  T::GemmOptions gemm_options(const T::Expr& clear) const;

  const GemmTiling& tiling_;
  const GemmOperands& operands_;
  const GemmProblem& problem_ = tiling_.problem;
};

}  // namespace tilejit::kernels
