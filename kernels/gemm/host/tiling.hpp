// A problem with a complete tuning, and what follows from the two.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "gemm/host/problem.hpp"
#include "gemm/host/side.hpp"

namespace tilejit::kernels {

/// Whether the GPU has wgmma and TMA.
inline bool is_hopper(const GpuTraits& gpu) { return gpu.capability == 90; }

/// From the architecture's largest chip, in proportion to the SMs, as on smaller chips and in MIG slices. A trait of
/// its own would be one more parameter, and tuning results are stored under the list of those.
inline double l2_bytes_of(const GpuTraits& gpu) {
  const auto share_of = [&](double bytes, int sm_count) { return bytes * gpu.sm_count / sm_count; };
  switch (gpu.capability) {
    case 80: return share_of(40e6, 108);
    case 86: return share_of(6e6, 84);
    case 87: return share_of(4e6, 16);
    case 89: return share_of(96e6, 142);
    case 90: return share_of(50e6, 132);
    default: return gpu.capability < 120 ? share_of(126e6, 148) : share_of(96e6, 170);
  }
}

struct GemmTiling : GemmTuning {
  static constexpr int warpgroup_rows = 64, warpgroup_threads = 128;

  const GemmProblem& problem;
  GpuTraits gpu;

  /// Tensor cores take bands of 64 rows, but any 8 columns. So other heights of a tile are made as its transpose.
  /// So are all tiles of packed weights, since only the left operand can come from registers.
  bool is_transposed() const { return tile_m % warpgroup_rows != 0 || problem.is_packed(); }
  bool is_stream_k() const { return schedule == GemmSchedule::stream_k; }
  bool is_sliced() const { return schedule == GemmSchedule::sliced_k; }
  /// Of a step along K. Each of an SM's four schedulers gets equally many warps.
  int slices() const { return !is_sliced() ? 1 : tile_n <= 32 ? 8 : 4; }
  /// Of the tile in which the slices' sums meet. Four more than they need put a thread's stores in different banks.
  int slice_columns() const { return slices() * tile_n + 4; }
  /// The shortest share of stream-K.
  int least_steps() const { return lang::ceildiv(512, tile_k); }
  int bands() const { return (is_transposed() ? width() : tile_m) / warpgroup_rows; }
  int band_length() const { return is_transposed() ? tile_m : width(); }

  /// Of one team. A warpgroup takes up to two bands.
  int threads() const {
    if (is_sliced()) return slices() * tile_n / 16 * 32;
    const int side = is_transposed() ? tile_n : tile_m;
    return warpgroup_threads * (teams > 1 ? 1 : (side == 4 * warpgroup_rows ? 2 : side / warpgroup_rows));
  }
  /// The columns of the sum. Those of `up` stand beside those of `b`, so that one instruction takes both.
  int width() const { return tile_n * problem.weights(); }
  /// The columns of one product. One that is promoted needs registers beside the sum's, and has a single scale.
  int product_width() const {
    if (problem.scaling == GemmScaling::block) return std::min(tile_n, scale_block);
    return problem.promotes() && width() > 192 ? width() / 2 : width();
  }
  int sum_registers() const { return slices() * tile_m * width() / threads(); }
  int accumulator_registers() const {
    return sum_registers() + (problem.promotes() ? tile_m * product_width() / threads() : 0);
  }
  /// Of packed weights: a step's codes, and what they are converted to.
  int operand_registers() const {
    return problem.is_packed() ? width() * tile_k * (16 + problem.quantization.bits) / 32 / threads() : 0;
  }
  /// They have fewer registers each than one or two do.
  bool has_three_warpgroups() const { return threads() == 3 * warpgroup_threads; }
  /// Of a tile's biases and column scales.
  int column_bytes() const {
    return width() * ((problem.bias ? size_of(problem.bias_dtype) : 0) + (problem.scaling == GemmScaling::row ? 4 : 0));
  }

  /// The steps whose block scales TMA brings at once, or 0 where each thread loads its own.
  int scale_steps() const {
    if (problem.scaling != GemmScaling::block || !is_hopper(gpu) || problem.any_shape || problem.moves_operands() ||
        tile_m < warpgroup_rows)
      return 0;
    constexpr int least = 4;  // 16 bytes
    if (steps() == 0 || steps() % least != 0 || lang::ceildiv(problem.k, tile_k) % least != 0) return 0;
    return is_stream_k() ? least : std::gcd(steps(), 2 * least);
  }
  int scale_bytes() const { return 2 * (tile_m + 8 * problem.weights()) * scale_steps() * 4; }

  int cluster() const { return cluster_m * cluster_n; }
  /// Whether the grid's first extent counts rows of tiles. A cluster lies along it, and neighbouring blocks or clusters
  /// along the other, where their requests for one operand merge. That is the larger one, unless a side has so few
  /// tiles that neighbours along it share both.
  bool rows_first() const {
    if (cluster() > 1) return cluster_m > 1;
    const bool is_squarish = 4 * std::max(tile_m, width()) <= 5 * std::min(tile_m, width());
    const int few = is_squarish ? 8 : 4;
    return (row_tiles() <= few) != (column_tiles() <= few) ? column_tiles() <= few : tile_m > width();
  }
  int row_tiles() const { return lang::ceildiv(problem.m, tile_m); }
  int column_tiles() const { return lang::ceildiv(problem.n, tile_n); }
  /// Of the GPU's SMs, for one block each. Where the number of tiles has no bound, more than all.
  double share_of_sms() const {
    if (problem.has_unbounded_rows() || problem.form == GemmForm::grouped) return HUGE_VAL;
    return static_cast<double>(row_tiles()) * column_tiles() * problem.planes() * splits / gpu.sm_count;
  }
  int steps() const { return lang::ceildiv(lang::ceildiv(problem.k, tile_k), splits); }
  /// Of one column of `b`, for a step.
  int weight_step_bytes() const {
    return problem.is_packed() ? problem.packed_form().step_bytes(tile_k) : tile_k * size_of(problem.b_dtype);
  }
  int stage_bytes() const {
    constexpr int padding = 256;  // of the small tiles of scales
    return tile_m * tile_k * size_of(problem.a_dtype) + width() * weight_step_bytes() +
           (problem.is_packed() ? padding : 0);
  }
  /// Whether the next kernel's block fits beside this one, so that it can load constant weights while this one ends.
  bool leaves_room(int stage_count) const {
    constexpr int sm_registers = 65536, producer_threads = 64, scalar_registers = 32;
    const int registers = accumulator_registers() + operand_registers() * (is_sliced() ? 3 : 4) / 4 + scalar_registers;
    return problem.constant_weights && is_hopper(gpu) && teams == 1 &&
           2 * (stage_count * stage_bytes() + other_bytes(1)) <= gpu.shared_bytes - 1024 &&
           registers <= sm_registers / (2 * (threads() + producer_threads)) / 8 * 8;
  }
  /// Beside the stages, with so many panels of the stores for each warp.
  int other_bytes(int panels) const {
    constexpr int barrier_bytes = 1024, panel_bytes_per_thread = 64;
    if (is_sliced()) return 2 * barrier_bytes + tile_m * problem.weights() * slice_columns() * 4;
    return barrier_bytes + column_bytes() + scale_bytes() + panels * threads() * panel_bytes_per_thread;
  }

  GemmSide side_m() const {
    // Only the last tile of all the groups can reach past the end, and it hardly counts among many.
    constexpr int many_tiles = 16;
    if (problem.gathers || (problem.form == GemmForm::grouped && problem.m >= many_tiles * tile_m))
      return {tile_m, false, tile_m, tile_m, split_bytes()};
    const bool ends_anywhere = problem.dynamic_m || problem.any_shape || problem.form == GemmForm::grouped;
    return {problem.m, ends_anywhere, tile_m, grain(tile_m, !problem.transpose_a, cluster_n), split_bytes()};
  }
  GemmSide side_n() const {
    if (problem.is_packed()) return {tile_n, false, tile_n, tile_n, split_bytes()};
    return {problem.n, problem.any_shape, tile_n, grain(tile_n, problem.transpose_b, cluster_m), split_bytes()};
  }

  /// Whether the kernel that adds up the splits takes whole rows, and normalizes them too.
  bool normalizes_sums() const { return problem.normalizes && splits > 1 && problem.has_rows_for_one_block(); }

  /// The columns of a split's partial sums, which end on 16 bytes.
  int partial_columns() const { return problem.gated ? column_tiles() * width() : lang::ceildiv(problem.n, 4) * 4; }

  /// Whether so few tiles read each part of an operand, and so nearly at one time, that it needn't stay in L2.
  bool streams_a() const { return are_read_together(column_tiles()); }
  bool streams_b() const {
    const std::int64_t matrices = problem.form == GemmForm::grouped ? problem.batch : 1;
    return are_read_together(row_tiles()) || problem.m <= matrices * std::max(tile_m, 2 * warpgroup_rows) ||
           b_would_displace_a();
  }

 private:
  static constexpr int few_readers = 8;

  std::int64_t split_bytes() const { return std::int64_t{problem.k} * size_of(problem.a_dtype) / splits; }

  bool are_read_together(int readers) const { return share_of_sms() <= 1 && readers <= few_readers; }

  /// Every wave reads all of `a` again, but only a few neighbours read each part of a `b` that L2 can't hold.
  bool b_would_displace_a() const {
    const double b_bytes =
        static_cast<double>(problem.n) * problem.weights() * problem.k * weight_step_bytes() / tile_k;
    return std::isfinite(share_of_sms()) && !rows_first() && row_tiles() <= few_readers && b_bytes > l2_bytes_of(gpu);
  }

  /// A box is a whole panel wide, and has 8 rows or more for each block that loads a share of it.
  int grain(int tile, bool runs_along_k, int sharers) const {
    if (problem.has_odd_operands()) return tile;
    return std::gcd(tile, runs_along_k ? 8 * sharers : 128 / size_of(problem.a_dtype));
  }
};

}  // namespace tilejit::kernels
