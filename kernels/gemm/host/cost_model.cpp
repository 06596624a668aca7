#include "gemm/host/cost_model.hpp"

#include <cmath>
#include <numeric>

namespace tilejit::kernels {
namespace {

// Times are in clocks of one SM, and rates are for one clock. These follow from an H100's data sheet.
constexpr double clocks_per_microsecond = 1755;
constexpr double tensor_rate = 4096;  // multiply-adds, times the bytes of an operand
constexpr double shared_rate = 128;   // bytes that the tensor cores read
constexpr double special_rate = 16;   // tanh and the like

/// Like the larger of the two, but work that overlaps never does so perfectly.
double overlapped(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

class Model {
 public:
  Model(const GemmTiling& tiling, double rows, const FittedCosts& costs)
      : tiling_(tiling), rows_(rows), costs_(costs) {}

  double clocks() const {
    const double tiles = this->tiles();
    const double loop = tiling_.steps() * step_clocks(), end = epilogue_clocks();
    const double tile = tiling_.teams > 1
                            ? std::max(loop, (loop + end) / 2) + costs_.turn_clocks + costs_.team_end_share * end
                            : loop + end;
    const auto wave = [&](double blocks, double share) {
      const double own = tile - (1 - share) * loop;
      return blocks > 0 ? std::max(own, blocks * share * l2_clocks() + costs_.unhidden_share * own) : 0;
    };
    // The groups' sizes aren't known, so after a few waves the last is half full on average.
    const double waves = tiles / resident_blocks();
    const bool is_blurred = grouped_ && waves > 4;
    const double full_waves = is_blurred ? waves + 0.5 : std::floor(waves);
    const double rest = is_blurred ? 0 : tiles - full_waves * resident_blocks();
    const double share = tiling_.is_stream_k() && rest > 0 ? share_of_tile(rest) : 1;
    const double busy =
        full_waves * wave(resident_blocks(), 1) + wave(rest / share, share) + (tiling_.teams > 1 ? end : 0);
    const double throttled = tiles / gpu_.sm_count * tiling_.steps() * shared_clocks() * costs_.shared_power;
    const double idle = 1 - tiles / std::max(full_waves + (rest > 0 ? share : 0), share) / gpu_.sm_count;
    const double streaming =
        (dram_bytes() + staggered_bytes(rest, share)) / (costs_.dram_rate * (1 - idle * costs_.idle_dram_share));
    const double ends = costs_.launch_clocks + (cluster_ > 1 ? costs_.cluster_clocks : 0) +
                        tiling_.sum_registers() * costs_.fetch_clocks + hand_over_clocks(share) +
                        second_kernel_clocks();
    // The stages that a block fills early keep the DRAM busy between two kernels.
    const double early_bytes =
        std::min<double>(tiles / share, gpu_.sm_count) * tiling_.stages * tiling_.width() * tiling_.weight_step_bytes();
    const bool has_room = tiling_.leaves_room(tiling_.stages);
    const double hidden =
        has_room ? std::min({early_bytes / costs_.dram_rate, streaming, ends}) * costs_.early_share : 0;
    const double starting = has_room ? -costs_.room_clocks : 0;
    return ends + starting + queue_clocks() + overlapped(busy + throttled, streaming - hidden) +
           tiles / resident_blocks() * stall_clocks();
  }

 private:
  static double whole_multiple(double count, int unit) { return std::ceil(count / unit) * unit; }

  /// Clusters of more than two blocks leave some SMs of each GPC unused.
  double resident_blocks() const {
    return std::max(1, gpu_.sm_count * (cluster_ > 2 ? 15 : 16) / 16 / cluster_) * cluster_;
  }

  /// The DRAM serves all the stages at once. So with many, the first arrives late, and the last ones together.
  double queue_clocks() const {
    if (!problem_.is_packed()) return 0;
    const double useful = costs_.queue_bytes / (tiling_.width() * tiling_.weight_step_bytes());
    return std::max(std::min(tiling_.stages, tiling_.steps()) - useful, 0.0) * tiling_.width() * tiling_.tile_k /
           costs_.queue_rate;
  }

  /// What each block of stream-K takes of the tiles that don't fill a wave.
  double share_of_tile(double tiles) const {
    const double steps = tiling_.steps(), least = tiling_.least_steps();
    const double even = std::max(std::ceil(tiles * steps / gpu_.sm_count), least);
    const double aligned = std::max(std::ceil(steps / std::floor(gpu_.sm_count / tiles)), least);
    return std::min((aligned - even < std::max(std::floor(even / 4), least) ? aligned : even) / steps, 1.0);
  }

  /// Where stream-K's shares don't divide a tile, the blocks that read one part of an operand do so at different
  /// times. The more of the operands these `tiles` cover, the less of that L2 still holds.
  double staggered_bytes(double tiles, double share) const {
    const double blocks_each = std::floor(gpu_.sm_count / tiles);
    if (share == 1 || share * blocks_each >= 1) return 0;
    const double depth = tiling_.steps() * depth_bytes_;
    const double loaded = tiles * (tiling_.tile_m + tiling_.width() * b_density_) * depth;
    const double covered = (rows_ + problem_.n * problem_.weights() * b_density_ * tiles / this->tiles()) * depth;
    const double lost = covered * covered / (covered * covered + costs_.staggered_bytes * costs_.staggered_bytes);
    return std::max(loaded - covered, 0.0) * lost * costs_.staggered_share;
  }

  /// One block stores its sums, and the one that ends the tile loads those of all the others.
  double hand_over_clocks(double share) const {
    if (!tiling_.is_stream_k()) return 0;
    if (share == 1) return costs_.stream_clocks;
    const double bytes = tiling_.tile_m * tiling_.width() * 4, others = std::ceil(1 / share) - 1;
    return costs_.stream_clocks + costs_.hand_over_clocks + bytes * (1 + others) / costs_.hand_over_rate;
  }

  /// The matrices of `b` that are read, where each row draws its group.
  double matrices() const {
    const double all = problem_.batch;
    return grouped_ && all > 0 ? all * (1 - std::pow(1 - 1 / all, rows_)) : all;
  }

  double tiles() const {
    return row_tiles() * whole_multiple(tiling_.column_tiles(), tiling_.cluster_n) * problem_.planes() * tiling_.splits;
  }

  /// On average, a group ends in the middle of a tile.
  double row_tiles() const {
    if (grouped_) return std::ceil(std::max(matrices(), rows_ / tiling_.tile_m + matrices() / 2));
    return whole_multiple(std::ceil(rows_ / tiling_.tile_m), tiling_.cluster_m);
  }

  /// wgmma reads the other operand once for each band; warps with mma.sync have smaller shares.
  double shared_clocks() const {
    if (tiling_.is_sliced()) {
      const int sharing = tiling_.tile_n % GemmTiling::warpgroup_rows == 0 ? GemmTiling::warpgroup_rows : 16;
      return tiling_.width() * (b_density_ + static_cast<double>(tiling_.tile_m) / sharing) * depth_bytes_ /
             shared_rate;
    }
    const int products = tiling_.is_transposed() ? 1 : tiling_.width() / tiling_.product_width();
    const int left_rows = problem_.is_packed() ? GemmTiling::warpgroup_rows * problem_.quantization.bits / 16
                                               : products * GemmTiling::warpgroup_rows;
    const double rows_read = bands_ * (left_rows + tiling_.band_length());
    return rows_read * depth_bytes_ / shared_rate * (is_hopper(gpu_) ? 1 : 2);
  }

  /// The share of a dense matrix's rows, of this many elements, that don't start on a line of L2.
  double straddling(int row_length) const {
    return 1 - std::gcd<std::int64_t, std::int64_t>(std::int64_t{row_length} * element_bytes_, 128) / 128.0;
  }

  /// One step's tile of an operand. Rows outside the tensor count only where every tile has them.
  double loading_clocks(const GemmSide& side, bool runs_along_k, int row_length, int sharers) const {
    const double outside = side.extent < side.tile ? side.rows_outside() : 0;
    const double for_outside = outside * (runs_along_k ? costs_.outside_cost : costs_.outside_column_cost);
    const double for_straddling = (side.tile - outside) * straddling(row_length) * costs_.straddle_cost;
    return (side.tile + for_outside + for_straddling * (sharers > 1 ? costs_.shared_slow_share : 1)) * depth_bytes_ /
           costs_.load_rate;
  }

  /// Of one step's loads.
  double arrival_clocks() const {
    if (problem_.has_odd_operands()) return tiling_.stage_bytes() / costs_.load_rate * costs_.odd_row_factor;
    const double moving = loading_clocks(side_m(), !problem_.transpose_a, a_row_, tiling_.cluster_n) +
                          loading_clocks(tiling_.side_n(), problem_.transpose_b, b_row_, tiling_.cluster_m) *
                              problem_.weights() * b_density_;
    const double boxes = boxes_of(side_m(), !problem_.transpose_a) +
                         boxes_of(tiling_.side_n(), problem_.transpose_b) * problem_.weights();
    return is_hopper(gpu_) ? std::max(moving, boxes * costs_.box_clocks) : tiling_.stage_bytes() / costs_.load_rate;
  }

  double boxes_of(const GemmSide& side, bool runs_along_k) const {
    return runs_along_k ? static_cast<double>(side.pieces().size()) * std::ceil(depth_bytes_ / 128)
                        : static_cast<double>(side.tile) / side.grain;
  }

  GemmSide side_m() const {
    GemmSide side = tiling_.side_m();
    if (side.extent == problem_.m) side.extent = static_cast<int>(rows_);
    return side;
  }

  /// A warpgroup waits for each product before it adds it up. Only other warpgroups keep the tensor cores busy then.
  double with_promotion(double tensor) const {
    const int warpgroups = tiling_.threads() / GemmTiling::warpgroup_threads;
    const int products = tiling_.width() / tiling_.product_width();
    const double own =
        tensor / warpgroups + products * costs_.promotion_latency + tiling_.sum_registers() * costs_.addition_clocks;
    const double staging = tiling_.scale_steps() > 0 ? costs_.scale_clocks / tiling_.scale_steps() : 0;
    return std::max(tensor + bands_ * tiling_.band_length() * costs_.promotion_factor, own) + staging;
  }

  /// A warpgroup converts a step's weights and then waits for its products. Only the others fill the gaps.
  double with_conversion(double tensor) const {
    const int warpgroups = tiling_.threads() / GemmTiling::warpgroup_threads;
    const double converting = tiling_.width() * tiling_.tile_k / costs_.conversion_rate *
                              (problem_.quantization.bits == 8 ? costs_.byte_conversion_factor : 1);
    if (tiling_.has_three_warpgroups() && !tiling_.is_sliced()) tensor *= costs_.third_warpgroup_factor;
    if (tiling_.is_sliced()) {
      // The compiler unrolls whole laps of the stages, except around wgmma.
      const bool has_wgmma = is_hopper(gpu_) && tiling_.tile_n % GemmTiling::warpgroup_rows == 0;
      const double unrolled =
          has_wgmma ? 0 : 1 - static_cast<double>(tiling_.steps() % tiling_.stages) / tiling_.steps();
      const double counting = costs_.sliced_step_clocks * (1 - unrolled * std::min(costs_.unrolled_saving, 1.0));
      return overlapped(converting * costs_.sliced_conversion_factor, shared_clocks() * costs_.sliced_shared_factor) +
             tensor * costs_.sliced_tensor_share + warpgroups * counting + (has_wgmma ? costs_.sliced_wgmma_clocks : 0);
    }
    const bool is_paired = tiling_.leaves_room(tiling_.stages) && !tiling_.is_stream_k() && tiles() > gpu_.sm_count;
    const double own = (converting * costs_.lone_conversion_factor + tensor * costs_.serial_share) / warpgroups +
                       costs_.conversion_latency;
    return overlapped(std::max(tensor + converting * costs_.conversion_share, converting),
                      own * (is_paired ? costs_.paired_share : 1));
  }

  /// Of one step. Each thread transposes whole squares of 64 bytes.
  double turning_clocks() const {
    if (!problem_.turns_operands()) return 0;
    const auto squares = [&](int rows) { return whole_multiple(rows * depth_bytes_ / 64, tiling_.threads()); };
    const double all =
        (problem_.transpose_a ? squares(tiling_.tile_m) : 0) + (problem_.transpose_b ? 0 : squares(tiling_.width()));
    return costs_.turning_latency + all * (element_bytes_ == 1 ? costs_.byte_square_clocks : costs_.word_square_clocks);
  }

  /// Small tiles load much for their work. The longer K is, the further they fall behind larger ones.
  double stall_clocks() const {
    if (rows_ <= (grouped_ ? matrices() : 1) * tiling_.tile_m) return 0;  // no two tiles share a part of `b`
    const double bytes = tiling_.steps() * depth_bytes_;
    const double excess = std::max(arrival_clocks() - costs_.easy_load_share * step_clocks(), 0.0);
    return tiling_.steps() * excess * costs_.stall_share * bytes / (bytes + costs_.stall_depth);
  }

  double step_clocks() const {
    double tensor = depth_bytes_ * tiling_.tile_m * tiling_.width() / tensor_rate * (is_hopper(gpu_) ? 1 : 2);
    const bool is_alone = tiling_.threads() == GemmTiling::warpgroup_threads;
    if (problem_.promotes()) tensor = with_promotion(tensor);
    if (problem_.is_packed()) tensor = with_conversion(tensor);
    const bool has_narrow_panels = !problem_.transpose_b && tiling_.width() * element_bytes_ % 128 != 0;
    const double products = std::max(tensor, shared_clocks()) + turning_clocks(), arrival = arrival_clocks();
    // Constant weights have a ring of their own, whose slot is free once its codes are in registers.
    const double held_stages = problem_.is_packed() && problem_.constant_weights ? std::min(costs_.held_share, 1.0) : 1;
    const double slowest =
        tiling_.stages == 1
            ? products + costs_.load_latency + arrival
            : std::max({products, arrival, (costs_.load_latency + arrival) / (tiling_.stages - held_stages)});
    return (slowest + (tensor < (is_alone ? 512 : 384) ? costs_.step_overhead : 0)) *
           (has_narrow_panels ? costs_.narrow_panel_factor : 1) *
           (tiling_.stages < 4 && tiling_.teams > 1 ? costs_.few_for_teams_factor : 1);
  }

  /// For 128 bytes of a dense matrix whose rows have this many elements. Where neighbouring SMs ask for the same whole
  /// lines, most of their requests merge on the way.
  double line_clocks(int row_length, double neighbours) const {
    const double unmerged = cluster_ > 1 ? 1 : std::max(costs_.unmerged_share, 1 / std::max(neighbours, 1.0));
    return straddling(row_length) / costs_.part_line_rate + (1 - straddling(row_length)) / costs_.line_rate * unmerged;
  }

  /// What one tile takes of L2's time. Only here does a cluster help.
  double l2_clocks() const {
    const bool a_is_common = tiling_.rows_first();
    const double in_row = tiling_.column_tiles(), in_column = row_tiles() / (grouped_ ? matrices() : 1);
    const double a = std::min<double>(tiling_.tile_m, rows_) / tiling_.cluster_n *
                     line_clocks(a_row_, a_is_common ? in_row : std::min(in_row, costs_.neighbourhood / in_column));
    const double b = b_density_ * tiling_.width() / tiling_.cluster_m *
                     line_clocks(b_row_, a_is_common ? std::min(in_column, costs_.neighbourhood / in_row) : in_column);
    const double stores = std::min<double>(tiling_.tile_m, rows_) * panels() /
                          (row_bytes() % 128 == 0 ? costs_.line_rate : costs_.part_line_rate);
    return tiling_.steps() * (a + b) * depth_bytes_ / 128 * (grouped_ ? costs_.grouped_line_factor : 1) + stores;
  }

  /// Of a tile's result, and the pieces that a row is stored in.
  int row_bytes() const {
    return tiling_.splits > 1 ? tiling_.width() * 4 : tiling_.tile_n * size_of(problem_.out_dtype);
  }
  int panels() const { return row_bytes() / std::gcd(row_bytes(), 128); }

  double waits_for_stores() const {
    if (tiling_.is_sliced())
      return costs_.meeting_clocks + tiling_.slices() * tiling_.tile_m * tiling_.width() / costs_.meeting_rate;
    if (!tiling_.is_transposed()) return panels() * costs_.panel_clocks;
    return std::ceil(tiling_.tile_m * row_bytes() / (64.0 * tiling_.threads())) * costs_.strip_clocks;
  }

  double epilogue_clocks() const {
    const double moving = tiling_.tile_m * row_bytes() / costs_.store_rate;
    const bool is_odd = tiling_.splits == 1 && problem_.has_odd_output();
    const double storing = costs_.tile_overhead + (grouped_ ? costs_.look_up_clocks : 0) +
                           (is_odd ? moving * costs_.odd_store_factor : moving + waits_for_stores());
    if (tiling_.splits > 1) return storing;
    const int specials = (problem_.has_smooth_activation() ? 1 : 0) + (problem_.own_epilogue ? 1 : 0);
    return storing + specials * tiling_.tile_m * tiling_.tile_n / special_rate + (problem_.residual ? moving : 0);
  }

  double dram_bytes() const {
    // The tiles of a group don't all run at one time.
    const double reads =
        grouped_ ? matrices() + std::min(row_tiles() - matrices(), matrices()) * costs_.reread_share : matrices();
    const double rows = rows_ * problem_.planes(), columns = reads * problem_.n * problem_.weights() * b_density_;
    const double kept = (tiling_.streams_a() ? 0 : rows) + (tiling_.streams_b() ? 0 : columns);
    return (rows + columns) * problem_.k * element_bytes_ +
           std::min(kept * problem_.k * element_bytes_, costs_.displaced_bytes) * costs_.displaced_share +
           rows * problem_.n * size_of(problem_.out_dtype) * (problem_.residual ? 2 : 1);
  }

  double second_kernel_clocks() const {
    if (tiling_.splits == 1) return 0;
    const double row_bytes = 4.0 * tiling_.partial_columns() * tiling_.splits;
    const double adding = rows_ * problem_.planes() * row_bytes / costs_.partial_rate;
    // A norm takes a kernel in any case. But each row then passes through one SM.
    return tiling_.splits * costs_.part_clocks +
           (tiling_.normalizes_sums() ? std::max(adding, row_bytes / costs_.load_rate) : costs_.split_clocks + adding);
  }

  const GemmTiling& tiling_;
  const double rows_;
  const FittedCosts& costs_;
  const GpuTraits& gpu_ = tiling_.gpu;
  const GemmProblem& problem_ = tiling_.problem;
  const bool grouped_ = problem_.form == GemmForm::grouped;
  const int cluster_ = tiling_.cluster();
  const int bands_ = tiling_.bands();
  const int element_bytes_ = size_of(problem_.a_dtype);
  const int a_row_ = problem_.transpose_a ? problem_.m : problem_.k;
  const int b_row_ = problem_.is_packed() ? PackedForm::block_words : problem_.transpose_b ? problem_.k : problem_.n;
  const double depth_bytes_ = tiling_.tile_k * element_bytes_;
  const double b_density_ = tiling_.weight_step_bytes() / depth_bytes_;  ///< Below 1 for packed weights.
};

}  // namespace

double predicted_microseconds(const GemmTiling& tiling, const FittedCosts& costs) {
  const int top = tiling.problem.m;
  const auto at = [&](double rows) { return Model(tiling, rows, costs).clocks() / clocks_per_microsecond; };
  if (!tiling.problem.dynamic_m) return at(top);
  if (tiling.problem.is_packed() && top <= smallest_m_bucket) return at(top);
  // The first bucket serves decoding, where a few rows are usual. In the others, the round top is.
  if (top == smallest_m_bucket) return (at(top) + at(16) + at(4) + at(1)) / 4;
  const double width = m_bucket_width(top);
  return (2 * at(top) + at(top - width / 3) + at(top - width * 2 / 3)) / 4;
}

}  // namespace tilejit::kernels
