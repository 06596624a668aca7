#include "gemm/cost_model.hpp"

#include <cmath>
#include <numeric>

namespace tilejit::kernels {
namespace {

// Times are in clocks of one SM, and rates are for one clock. These follow from an H100's data sheet.
constexpr double clocks_per_microsecond = 1755;
constexpr double tensor_rate = 4096;  // multiply-adds, times the bytes of an operand
constexpr double shared_rate = 128;   // bytes that the tensor cores read
constexpr double special_rate = 16;   // tanh and the like

// These are fitted to measurements on an H100.
constexpr double launch_clocks = 9000;         // from the launch to the first product, and after the last store
constexpr double dram_rate = 1470;             // bytes, for the whole GPU
constexpr double idle_dram_share = 0.022;      // of that, lost for the share of SMs that have no tile
constexpr double displaced_bytes = 4.0e7;      // what L2 holds, and writes back to make room for an operand that stays
constexpr double displaced_share = 0.14;       // of that, the writes that compete with the reads
constexpr double fetch_clocks = 3.6;           // for each sum of a thread: the epilogue's code first comes from DRAM
constexpr double load_rate = 78;               // bytes that one SM takes in
constexpr double outside_cost = 1.09;          // what a row adds to its time if it lies outside the tensor
constexpr double outside_column_cost = 3.8;    // and a column, where the operand doesn't run along K
constexpr double shared_slow_share = 0.24;     // of those costs, for a tile that a cluster's blocks load together
constexpr double straddle_cost = 0.51;         // what a row adds to its time if it lies in two lines of L2
constexpr double box_clocks = 48;              // the least that one TMA load takes
constexpr double load_latency = 1600;          // what the stages must cover
constexpr double step_overhead = 7.9;          // barriers, where the products are too short to hide them
constexpr double narrow_panel_factor = 1.35;   // for shared rows that aren't multiples of 128 bytes
constexpr double few_for_teams_factor = 1.21;  // with fewer than four stages, teams wait for loads
constexpr double easy_load_share = 0.59;       // of a step, that its loads can take at no cost
constexpr double stall_share = 0.29;           // of the rest of their time, what stalls the products where K is long
constexpr double stall_depth = 7000;           // bytes along K at which half of that stall is reached
constexpr double shared_power = 0.14;          // the GPU is limited by its power: clocks lost for each clock of reading
constexpr double line_rate = 45;               // whole lines of 128 bytes that L2 serves, for the whole GPU
constexpr double part_line_rate = 32;          // and rows that straddle two lines, or fill only part of one
constexpr double unmerged_share = 0.4;         // of the requests for lines that neighbouring SMs also ask for
constexpr double neighbourhood = 17.3;         // SMs whose requests can merge
constexpr double unhidden_share = 0.21;        // of a tile's own time, where it waits for L2
constexpr double cluster_clocks = 420;         // starting and ending together
constexpr double tile_overhead = 230;          // the tensor cores run dry at the end of a tile
constexpr double turn_clocks = 220;            // and for less long where another team takes over
constexpr double store_rate = 18.4;            // bytes that one SM sends out
constexpr double panel_clocks = 52;            // for each TMA store of a warp
constexpr double strip_clocks = 114;           // and for each strip of a transposed tile
constexpr double odd_row_factor = 5;           // for rows that TMA can't take
constexpr double turning_latency = 210;        // the tensor cores stand still around the transposing of operands
constexpr double byte_square_clocks = 2.2;     // for each 64 bytes of an 8-bit operand that is transposed
constexpr double word_square_clocks = 1.3;     // and of an f32 one
constexpr double promotion_factor = 0.12;      // clocks that the tensor cores lose for each column that a band promotes
constexpr double promotion_latency = 66;       // from a warpgroup's product to its next, besides the additions
constexpr double addition_clocks = 2.5;        // for each sum of a thread
constexpr double split_clocks = 4900;          // the second kernel
constexpr double partial_rate = 1300;          // bytes that it reads

/// Like the larger of the two, but work that overlaps never does so perfectly.
double overlapped(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

class Model {
 public:
  Model(const GemmTiling& tiling, double rows) : tiling_(tiling), rows_(rows) {}

  double clocks() const {
    const double tiles =
        row_tiles() * whole_multiple(tiling_.column_tiles(), tiling_.cluster_n) * problem_.planes() * tiling_.splits;
    const double loop = tiling_.steps() * step_clocks(), end = epilogue_clocks();
    const double tile = tiling_.teams > 1 ? std::max(loop, (loop + end) / 2) + turn_clocks : loop + end;
    const auto wave = [&](double blocks) {
      return blocks > 0 ? std::max(tile, blocks * l2_clocks() + unhidden_share * tile) : 0;
    };
    const double full_waves = std::floor(tiles / resident_blocks());
    const double busy = full_waves * wave(resident_blocks()) + wave(tiles - full_waves * resident_blocks()) +
                        (tiling_.teams > 1 ? end : 0);
    const double throttled = tiles / gpu_.sm_count * tiling_.steps() * shared_clocks() * shared_power;
    const double idle = 1 - tiles / std::ceil(std::max(tiles, 1.0) / resident_blocks()) / gpu_.sm_count;
    const double streaming = dram_bytes() / (dram_rate * (1 - idle * idle_dram_share));
    return launch_clocks + (cluster_ > 1 ? cluster_clocks : 0) + tiling_.sum_registers() * fetch_clocks +
           overlapped(busy + throttled, streaming) + tiles / resident_blocks() * stall_clocks() +
           second_kernel_clocks();
  }

 private:
  static double whole_multiple(double count, int unit) { return std::ceil(count / unit) * unit; }

  /// Clusters of more than two blocks leave some SMs of each GPC unused.
  double resident_blocks() const {
    return std::max(1, gpu_.sm_count * (cluster_ > 2 ? 15 : 16) / 16 / cluster_) * cluster_;
  }

  /// The matrices of `b` that are read.
  double matrices() const { return grouped_ ? std::min<double>(problem_.batch, rows_) : problem_.batch; }

  /// On average, a group ends in the middle of a tile.
  double row_tiles() const {
    if (grouped_) return std::max(matrices(), rows_ / tiling_.tile_m + matrices() / 2);
    return whole_multiple(std::ceil(rows_ / tiling_.tile_m), tiling_.cluster_m);
  }

  /// wgmma reads the other operand once for each band; warps with mma.sync have smaller shares.
  double shared_clocks() const {
    const int products = tiling_.is_transposed() ? 1 : tiling_.width() / tiling_.product_width();
    const double rows_read = bands_ * (products * GemmTiling::warpgroup_rows + tiling_.band_length());
    return rows_read * depth_bytes_ / shared_rate * (is_hopper(gpu_) ? 1 : 2);
  }

  /// The share of a dense matrix's rows, of this many elements, that don't start on a line of L2.
  double straddling(int row_length) const {
    return 1 - std::gcd<std::int64_t, std::int64_t>(std::int64_t{row_length} * element_bytes_, 128) / 128.0;
  }

  /// One step's tile of an operand. Rows outside the tensor count only where every tile has them.
  double loading_clocks(const GemmSide& side, bool runs_along_k, int row_length, int sharers) const {
    const double outside = side.extent < side.tile ? side.rows_outside() : 0;
    const double slow = outside * (runs_along_k ? outside_cost : outside_column_cost) +
                        (side.tile - outside) * straddling(row_length) * straddle_cost;
    return (side.tile + slow * (sharers > 1 ? shared_slow_share : 1)) * depth_bytes_ / load_rate;
  }

  /// Of one step's loads.
  double arrival_clocks() const {
    if (problem_.has_odd_operands()) return tiling_.stage_bytes() / load_rate * odd_row_factor;
    const double moving =
        loading_clocks(side_m(), !problem_.transpose_a, a_row_, tiling_.cluster_n) +
        loading_clocks(tiling_.side_n(), problem_.transpose_b, b_row_, tiling_.cluster_m) * problem_.weights();
    const double boxes = boxes_of(side_m(), !problem_.transpose_a) +
                         boxes_of(tiling_.side_n(), problem_.transpose_b) * problem_.weights();
    return is_hopper(gpu_) ? std::max(moving, boxes * box_clocks) : tiling_.stage_bytes() / load_rate;
  }

  double boxes_of(const GemmSide& side, bool runs_along_k) const {
    return runs_along_k ? static_cast<double>(side.pieces().size()) * std::ceil(depth_bytes_ / 128)
                        : static_cast<double>(side.tile) / side.grain;
  }

  GemmSide side_m() const {
    GemmSide side = tiling_.side_m();
    side.extent = static_cast<int>(rows_);
    return side;
  }

  /// A warpgroup waits for each product before it adds it up. Only other warpgroups keep the tensor cores busy then.
  double with_promotion(double tensor) const {
    const int warpgroups = tiling_.threads() / GemmTiling::warpgroup_threads;
    const int products = tiling_.width() / tiling_.product_width();
    const double own = tensor / warpgroups + products * promotion_latency + tiling_.sum_registers() * addition_clocks;
    return std::max(tensor + bands_ * tiling_.band_length() * promotion_factor, own);
  }

  /// Of one step. Each thread transposes whole squares of 64 bytes.
  double turning_clocks() const {
    if (!problem_.turns_operands()) return 0;
    const auto squares = [&](int rows) { return whole_multiple(rows * depth_bytes_ / 64, tiling_.threads()); };
    const double all =
        (problem_.transpose_a ? squares(tiling_.tile_m) : 0) + (problem_.transpose_b ? 0 : squares(tiling_.width()));
    return turning_latency + all * (element_bytes_ == 1 ? byte_square_clocks : word_square_clocks);
  }

  /// Small tiles load much for their work. The longer K is, the further they fall behind larger ones.
  double stall_clocks() const {
    if (rows_ <= (grouped_ ? matrices() : 1) * tiling_.tile_m) return 0;  // no two tiles share a part of `b`
    const double bytes = tiling_.steps() * depth_bytes_;
    const double excess = std::max(arrival_clocks() - easy_load_share * step_clocks(), 0.0);
    return tiling_.steps() * excess * stall_share * bytes / (bytes + stall_depth);
  }

  double step_clocks() const {
    double tensor = depth_bytes_ * tiling_.tile_m * tiling_.width() / tensor_rate * (is_hopper(gpu_) ? 1 : 2);
    const bool is_alone = tiling_.threads() == GemmTiling::warpgroup_threads;
    if (problem_.promotes()) tensor = with_promotion(tensor);
    const bool has_narrow_panels = !problem_.transpose_b && tiling_.width() * element_bytes_ % 128 != 0;
    const double products = std::max(tensor, shared_clocks()) + turning_clocks(), arrival = arrival_clocks();
    const double slowest = tiling_.stages == 1
                               ? products + load_latency + arrival
                               : std::max({products, arrival, (load_latency + arrival) / (tiling_.stages - 1)});
    return (slowest + (tensor < (is_alone ? 512 : 384) ? step_overhead : 0)) *
           (has_narrow_panels ? narrow_panel_factor : 1) *
           (tiling_.stages < 4 && tiling_.teams > 1 ? few_for_teams_factor : 1);
  }

  /// For 128 bytes of a dense matrix whose rows have this many elements. Where neighbouring SMs ask for the same whole
  /// lines, most of their requests merge on the way.
  double line_clocks(int row_length, double neighbours) const {
    const double unmerged = cluster_ > 1 ? 1 : std::max(unmerged_share, 1 / std::max(neighbours, 1.0));
    return straddling(row_length) / part_line_rate + (1 - straddling(row_length)) / line_rate * unmerged;
  }

  /// What one tile takes of L2's time. Only here does a cluster help.
  double l2_clocks() const {
    const bool a_is_common = tiling_.rows_first();
    const double in_row = tiling_.column_tiles(), in_column = row_tiles() / (grouped_ ? matrices() : 1);
    const double a = std::min<double>(tiling_.tile_m, rows_) / tiling_.cluster_n *
                     line_clocks(a_row_, a_is_common ? in_row : std::min(in_row, neighbourhood / in_column));
    const double b = static_cast<double>(tiling_.width()) / tiling_.cluster_m *
                     line_clocks(b_row_, a_is_common ? std::min(in_column, neighbourhood / in_row) : in_column);
    const double stores =
        std::min<double>(tiling_.tile_m, rows_) * panels() / (row_bytes() % 128 == 0 ? line_rate : part_line_rate);
    return tiling_.steps() * (a + b) * depth_bytes_ / 128 + stores;
  }

  /// Of a tile's result, and the pieces that a row is stored in.
  int row_bytes() const {
    return tiling_.splits > 1 ? tiling_.width() * 4 : tiling_.tile_n * size_of(problem_.out_dtype);
  }
  int panels() const { return row_bytes() / std::gcd(row_bytes(), 128); }

  double waits_for_stores() const {
    if (!tiling_.is_transposed()) return panels() * panel_clocks;
    return std::ceil(tiling_.tile_m * row_bytes() / (64.0 * tiling_.threads())) * strip_clocks;
  }

  double epilogue_clocks() const {
    const double moving = tiling_.tile_m * row_bytes() / store_rate;
    const bool is_odd = tiling_.splits == 1 && problem_.has_odd_output();
    const double storing = tile_overhead + (is_odd ? moving * odd_row_factor : moving + waits_for_stores());
    if (tiling_.splits > 1) return storing;
    const int specials = (problem_.activation > GemmActivation::relu ? 1 : 0) + (problem_.own_epilogue ? 1 : 0);
    return storing + specials * tiling_.tile_m * tiling_.tile_n / special_rate + (problem_.residual ? moving : 0);
  }

  double dram_bytes() const {
    const double rows = rows_ * problem_.planes(), columns = matrices() * problem_.n * problem_.weights();
    const double kept = (tiling_.streams_a() ? 0 : rows) + (tiling_.streams_b() ? 0 : columns);
    return (rows + columns) * problem_.k * element_bytes_ +
           std::min(kept * problem_.k * element_bytes_, displaced_bytes) * displaced_share +
           rows * problem_.n * size_of(problem_.out_dtype) * (problem_.residual ? 2 : 1);
  }

  double second_kernel_clocks() const {
    if (tiling_.splits == 1) return 0;
    return split_clocks + rows_ * problem_.planes() * tiling_.partial_columns() * tiling_.splits * 4 / partial_rate;
  }

  const GemmTiling& tiling_;
  const double rows_;
  const GpuTraits& gpu_ = tiling_.gpu;
  const GemmProblem& problem_ = tiling_.problem;
  const bool grouped_ = problem_.form == GemmForm::grouped;
  const int cluster_ = tiling_.cluster();
  const int bands_ = tiling_.bands();
  const int element_bytes_ = size_of(problem_.a_dtype);
  const int a_row_ = problem_.transpose_a ? problem_.m : problem_.k;
  const int b_row_ = problem_.transpose_b ? problem_.k : problem_.n;
  const double depth_bytes_ = tiling_.tile_k * element_bytes_;
};

}  // namespace

double predicted_microseconds(const GemmTiling& tiling) {
  const int top = tiling.problem.m;
  const auto at = [&](double rows) { return Model(tiling, rows).clocks() / clocks_per_microsecond; };
  if (!tiling.problem.dynamic_m) return at(top);
  // The first bucket serves decoding, where a few rows are usual. In the others, the round top is.
  if (top == smallest_m_bucket) return (at(top) + at(16) + at(4) + at(1)) / 4;
  const double width = m_bucket_width(top);
  return (2 * at(top) + at(top - width / 3) + at(top - width * 2 / 3)) / 4;
}

}  // namespace tilejit::kernels
