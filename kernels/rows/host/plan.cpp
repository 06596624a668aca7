#include "rows/host/plan.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <tilejit/lang/math.hpp>
#include <tuple>

#include "host/checks.hpp"

namespace tilejit::kernels {
namespace {

using lang::ceildiv;

constexpr int warp = 32;
constexpr int largest_block = 1024;
constexpr int largest_cluster = 8;
constexpr int line_bytes = 128;
constexpr int most_shared_steps = 16;
constexpr int other_shared_bytes = 3 << 10;

int power_above(int count) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(count))); }
int power_below(int count) { return static_cast<int>(std::bit_floor(static_cast<unsigned>(count))); }
bool is_block(int threads) { return threads > 0 && threads % warp == 0 && threads <= largest_block; }
bool can_share_row(int threads) { return threads % warp == 0 || power_below(threads) == threads; }
bool has_clusters(const RowProblem& problem) { return problem.gpu.capability >= 90; }

/// Checks all that the rules compute with, and returns the vector.
int checked_vector(const RowProblem& problem, const RowTuning& tuned) {
  const auto [name, dtype, length, gpu, out_scaling] = problem;
  require(is_wide_float(dtype), name, "the dtype of x", dtype, "f32, f16 or bf16");
  require(length > 0 && length <= longest_row, name, "the row length of x", length, "from 1 to 2^30");
  const auto [threads, rows, cluster, vector, storage] = tuned;
  require(threads >= 0 && threads <= largest_block && can_share_row(threads), name, "threads", threads,
          "a power of two or a multiple of 32, up to 1024");
  require(rows >= 0 && rows <= largest_block, name, "rows", rows, "from 1 to 1024");
  require(cluster >= 0 && cluster <= (has_clusters(problem) ? largest_cluster : 1), name, "cluster", cluster,
          has_clusters(problem) ? "from 1 to 8" : "1 before sm_90");
  require(vector >= 0 && vector <= 16 / size_of(dtype) && power_below(vector) == vector, name, "vector", vector,
          "a power of two, of up to 16 bytes");
  require(storage <= RowStorage::shared, name, "storage", static_cast<int>(storage), "a RowStorage");
  return tuned_or(vector, dense_vector(dtype, length));
}

/// Enough threads that each access takes 64 bytes of a row, or all of a shorter one.
int fewest_threads(const RowProblem& problem, int vector) {
  return std::min(power_above(ceildiv(problem.length, vector)), 64 / (vector * size_of(problem.dtype)));
}

/// Sets the steps and the iterations. A thread holds up to `most` elements if that saves the second pass, else `usual`.
RowPlan cut_into_pieces(const RowProblem& problem, RowPlan plan, int most, int usual) {
  const int block = plan.threads * plan.rows;
  require(is_block(block), problem.operation, "threads x rows", block, "a multiple of 32, up to 1024");
  const int vectors = ceildiv(plan.length, plan.vector * plan.threads * plan.cluster);
  plan.iterations = vectors * plan.vector <= most ? 1 : ceildiv(vectors, usual / plan.vector);
  plan.steps = ceildiv(vectors, plan.iterations);
  return plan;
}

/// Dense rows of an odd length start anywhere, and each narrow access of a warp would write parts of two sectors that
/// it shares with others. So the pieces start early, if the threads can hold that much more.
RowPlan start_on_boundaries(RowPlan plan, int most) {
  const int boundary = std::min(warp * plan.vector, line_bytes / size_of(plan.dtype));
  const bool is_narrow = plan.vector * size_of(plan.dtype) < 16 && plan.length % plan.vector == 0;
  if (!is_narrow || plan.rows > 1 || plan.length % boundary == 0) return plan;
  const int steps = ceildiv(plan.length + boundary - plan.vector, plan.vector * plan.threads * plan.cluster);
  if (steps * plan.vector > most) return plan;
  plan.steps = steps;
  plan.boundary = boundary;
  return plan;
}

/// In one iteration.
RowPlan spread(RowPlan plan, int threads, int cluster) {
  plan.threads = threads;
  plan.cluster = cluster;
  plan.steps = ceildiv(plan.length + plan.boundary - 1, plan.vector * threads * cluster);
  return plan;
}

int steps_past_end(const RowPlan& plan) {
  return ceildiv(plan.cluster * plan.width() - plan.length, plan.threads * plan.vector);
}

/// A cluster's last block may have several steps past the end of the row. Each needs a predicate, and with more than a
/// few ptxas no longer has all the loads in flight. So this takes the nearest number of threads that leaves few.
RowPlan end_near_last_step(const RowPlan& usual, int most) {
  constexpr int harmless_steps = 2;
  const auto cost = [&](const RowPlan& plan) {
    return std::pair(std::max(steps_past_end(plan), harmless_steps), std::abs(plan.threads - usual.threads));
  };
  RowPlan best = usual;
  for (int threads = 4 * warp; threads <= largest_block / 2; threads += warp) {
    const RowPlan plan = spread(usual, threads, usual.cluster);
    if (plan.steps * plan.vector <= most && cost(plan) < cost(best)) best = plan;
  }
  return best;
}

/// A widened piece passes through registers. Too few steps leave memory idle, and too many leave room for few blocks.
RowPlan balance_widened(const RowPlan& usual, const std::vector<int>& clusters, int room) {
  constexpr int fewest_steps = 6, most_steps = 10, best_threads = 192, most_for_two_blocks = 448;
  const auto cost = [&](const RowPlan& plan) {
    return std::tuple(std::abs(plan.steps - std::clamp(plan.steps, fewest_steps, most_steps)),
                      std::max(steps_past_end(plan), 1), std::abs(plan.threads - best_threads), plan.steps);
  };
  std::optional<RowPlan> best;
  for (const int cluster : clusters) {
    for (int threads = 2 * warp; threads <= most_for_two_blocks; threads += warp) {
      const RowPlan plan = spread(usual, threads, cluster);
      const bool fits = plan.steps <= most_shared_steps && plan.width() * size_of(plan.dtype) <= room;
      if (fits && (!best || cost(plan) < cost(*best))) best = plan;
    }
  }
  return best.value_or(usual);
}

// A thread takes 16 to 32 words of its row, which keeps enough loads in flight. Blocks stay small, so that some on each
// SM are loading while others compute. Long rows wait in shared memory, where an SM has room for more of them.
RowPlan plan_by_words(const RowProblem& problem, const RowTuning& tuned) {
  constexpr int few = 16, many = 32, small_block = 128, lone_block = 256;
  const int vector = checked_vector(problem, tuned);
  const int in_word = 4 / size_of(problem.dtype);
  // A lone 16-bit element takes a whole register, and can't go to shared memory without one.
  const bool is_lone = vector < in_word;
  const int words = is_lone ? problem.length : ceildiv(problem.length, in_word);

  const bool is_long = words > lone_block * many;
  const int block = is_lone ? 2 * lone_block : (problem.is_heavy() ? lone_block : small_block);
  const int blocks = std::min(power_above(ceildiv(words, block * many)), largest_cluster);
  const int cluster = tuned_or(tuned.cluster, is_long && has_clusters(problem) ? blocks : 1);
  const int share = ceildiv(words, cluster);
  const int wanted = problem.is_heavy() && !is_lone
                         ? 1
                         : std::min(power_below(share / few), cluster > 1 && !is_lone ? small_block : lone_block);
  const int needed = std::min(power_above(ceildiv(share, is_lone ? 4 * many : many)), largest_block);
  const int threads = tuned_or(tuned.threads, std::max({wanted, needed, fewest_threads(problem, vector)}));
  // Only a block's single row can start on a boundary. Blocks for still shorter rows would be too many to launch.
  const bool starts_anywhere = vector * size_of(problem.dtype) < 16 && problem.length > 384 * in_word;
  const int rows = tuned_or(tuned.rows, starts_anywhere && threads >= warp ? 1 : std::max(small_block / threads, 1));

  RowPlan plan{problem.dtype, problem.length, vector, threads, rows, cluster};
  const bool is_short_of_registers = threads * rows > largest_block / 2;
  const int room = (problem.gpu.shared_bytes - other_shared_bytes) / (rows * size_of(problem.dtype));
  const bool fits_shared = ceildiv(problem.length, cluster) + (threads + warp) * vector <= room;
  const int in_registers = is_short_of_registers ? few : 2 * many;
  const bool prefers_shared = is_lone ? share > threads * in_registers : is_long;
  const bool in_shared =
      tuned.storage == RowStorage::by_rule ? prefers_shared && fits_shared : tuned.storage == RowStorage::shared;
  const int in_crowded_shared = plan.copies_ahead() ? many * in_word : many;
  const int most = in_shared ? (is_short_of_registers ? in_crowded_shared : 2 * many * in_word) : in_registers;
  plan = cut_into_pieces(problem, plan, most, few * in_word);
  plan.in_shared = in_shared && plan.iterations == 1;
  if (problem.out_scaling == OutScaling::block) {
    const int unit = scale_block / std::gcd(scale_block, threads * vector);
    plan.steps = ceildiv(plan.steps, unit) * unit;
  }
  if (problem.out_scaling != OutScaling::none) return plan;
  plan = start_on_boundaries(plan, most);
  return is_lone && cluster > 1 && plan.iterations == 1 && tuned.threads == 0 ? end_near_last_step(plan, most) : plan;
}

/// A block walks along its row, twice.
RowPlan plan_any_length(const RowProblem& problem) {
  constexpr int threads = 128, length = 16;
  const int vector = checked_vector({problem.operation, problem.dtype, length, problem.gpu}, {});
  return {.dtype = problem.dtype,
          .length = length,
          .vector = vector,
          .threads = threads,
          .rows = 1,
          .cluster = 1,
          .steps = 1,
          .iterations = 2,
          .any_length = true};
}

}  // namespace

int dense_vector(DType dtype, std::int64_t length) { return static_cast<int>(std::gcd(length, 16 / size_of(dtype))); }

RowPlan plan_forward(const RowProblem& problem, const RowTuning& tuned) {
  if (problem.length == any_extent) return plan_any_length(problem);
  const RowPlan plain = plan_by_words(problem, tuned);
  const bool may_widen =
      tuned.vector == 0 && tuned.rows <= 1 && tuned.threads % warp == 0 && tuned.storage != RowStorage::registers;
  if (!may_widen || !problem.widens_odd_rows() || problem.length > longest_row - line_bytes) return plain;

  const int boundary = line_bytes / size_of(problem.dtype);
  RowProblem padded = problem;
  padded.length = ceildiv(problem.length + boundary - 1, boundary) * boundary;
  RowPlan widened = plan_by_words(padded, {tuned.threads, 0, tuned.cluster, 0, RowStorage::shared});
  const int room = problem.gpu.shared_bytes - other_shared_bytes;
  if (widened.threads < warp || !widened.in_shared || widened.width() * size_of(problem.dtype) > room) return plain;
  widened.rows = 1;
  widened.length = problem.length;
  widened.boundary = boundary;
  if (tuned.threads != 0) return widened;
  const bool has_choice = tuned.cluster == 0 && has_clusters(problem);
  return balance_widened(widened, has_choice ? std::vector{1, 2, 4, largest_cluster} : std::vector{widened.cluster},
                         room);
}

// A column costs a thread about six registers. An SM gets one block, so that there are few partial gradients, and loads
// run ahead of it.
BackwardPlan plan_backward(const RowProblem& problem, const NormBackwardTuning& tuned) {
  constexpr int columns = 16, block = 512, bytes_ahead = 128 << 10;
  const int sm_count = problem.gpu.sm_count;
  require(sm_count > 0, problem.operation, "sm_count", sm_count, "positive");
  if (problem.length == any_extent) return {plan_any_length(problem), 1, sm_count};
  const int vector = checked_vector(problem, {tuned.threads, tuned.rows, tuned.cluster, tuned.vector});
  require(tuned.stages >= 0, problem.operation, "stages", tuned.stages, "positive");
  require(tuned.blocks >= 0 && tuned.blocks <= 65536, problem.operation, "blocks", tuned.blocks, "from 1 to 65536");

  const int holders = power_above(ceildiv(problem.length, block * columns));
  const int cluster = tuned_or(tuned.cluster, has_clusters(problem) && holders <= largest_cluster ? holders : 1);
  const int needed = std::clamp(ceildiv(problem.length, cluster * columns), fewest_threads(problem, vector), block);
  const int threads = tuned_or(tuned.threads, needed < warp ? power_above(needed) : ceildiv(needed, warp) * warp);
  const int rows = tuned_or(tuned.rows, std::max(block / threads, 1));
  const RowPlan row = cut_into_pieces(problem, {problem.dtype, problem.length, vector, threads, rows, cluster},
                                      threads * rows > block / 2 ? columns : 2 * columns, columns);

  const int stage_bytes = 2 * rows * row.width() * size_of(row.dtype);
  const int stages = tuned_or(tuned.stages, row.copies_ahead() ? std::clamp(bytes_ahead / stage_bytes, 2, 8) : 1);
  // Large clusters leave some SMs empty, and one that had to wait for another would double the time.
  const int blocks = tuned_or(tuned.blocks, cluster > 2 ? sm_count - sm_count / 8 : sm_count);
  return {row, stages, std::max(blocks / row.pieces(), 1)};
}

std::vector<RowTuning> forward_candidates(const RowProblem& problem, int vector) {
  std::vector<RowTuning> candidates{{.vector = vector}};
  const RowPlan usual = plan_forward(problem, candidates[0]);
  for (const int cluster : {usual.cluster, usual.cluster / 2}) {
    for (const int threads : {usual.threads / 2, usual.threads, usual.threads * 2}) {
      for (const int rows : {usual.rows, usual.rows * 2}) {
        if (cluster == 0 || threads == 0 || !can_share_row(threads) || !is_block(threads * rows)) continue;
        for (const RowStorage storage : {RowStorage::registers, RowStorage::shared}) {
          const RowTuning tuning{threads, rows, cluster, vector, storage};
          if (plan_forward(problem, tuning).iterations == usual.iterations) candidates.push_back(tuning);
        }
      }
    }
  }
  return candidates;
}

std::vector<NormBackwardTuning> backward_candidates(const RowProblem& problem, int vector) {
  std::vector<NormBackwardTuning> candidates{{.vector = vector}};
  const BackwardPlan usual = plan_backward(problem, candidates[0]);
  for (const int share : {1, 2}) {  // the blocks that share an SM
    const int rows = usual.row.rows / share, blocks = usual.groups * usual.row.pieces() * share;
    if (!is_block(usual.row.threads * rows)) continue;
    for (const int stages : {1, 2, 3, 6})
      candidates.push_back({.rows = rows, .vector = vector, .stages = stages, .blocks = blocks});
  }
  return candidates;
}

}  // namespace tilejit::kernels
