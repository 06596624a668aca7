#include "gemm/host/candidates.hpp"

#include <functional>
#include <map>
#include <set>

#include "gemm/host/cost_model.hpp"
#include "gemm/host/tuning_rules.hpp"
#include "host/checks.hpp"

namespace tilejit::kernels {
namespace {

/// How many fit beside the stores' panels and the tiles that the compiler converts operands in.
int stages_beside(const GemmTiling& tiling, int panels) {
  const GemmProblem& problem = tiling.problem;
  int taken = tiling.other_bytes(panels);
  if (problem.turns_operands()) taken += tiling.stage_bytes() * tiling.teams;
  if (problem.is_fp8() && !is_hopper(tiling.gpu)) taken += 2 * (tiling.tile_m + tiling.product_width()) * tiling.tile_k;
  return (tiling.gpu.shared_bytes - taken) / tiling.stage_bytes();
}

int stages_that_fit(const GemmTiling& tiling) {
  const auto beside = [&](int panels) { return stages_beside(tiling, panels); };
  if (!is_hopper(tiling.gpu)) return std::clamp(beside(0), 1, 4);
  // A fourth stage is worth more than a second panel, and so is any where a block stores only once.
  const int stages = tiling.share_of_sms() <= 1 ? beside(1) : std::max(beside(2), std::min(beside(1), 4));
  // Only a few blocks, or small stages, need more than eight to keep the DRAM busy.
  return std::clamp(stages, 1, tiling.problem.is_packed() ? 24 : tiling.share_of_sms() < 0.33 ? 12 : 8);
}

/// As many as fit, and as many as leave room for the next kernel. Where few rows make the DRAM the limit, also as few
/// as keep it busy: a longer queue delays the first product and the last.
std::set<int> stage_counts(const GemmTiling& tiling, int most) {
  const int fewest = tiling.problem.is_packed() ? 2 : 3;
  std::set<int> counts{most};
  for (int stages = most; stages >= fewest; --stages) {
    if (!tiling.leaves_room(stages)) continue;
    counts.insert(stages);
    break;
  }
  if (tiling.problem.is_packed() && tiling.tile_m <= GemmTiling::warpgroup_rows) {
    for (const int in_flight : {48'000, 64'000})
      counts.insert(
          std::min(std::max(lang::ceildiv(in_flight, tiling.width() * tiling.weight_step_bytes()), fewest), most));
  }
  return counts;
}

/// Twice the output in f32, or 32 MiB where that is more.
bool workspace_is_allowed(const GemmTiling& tiling) {
  const GemmProblem& problem = tiling.problem;
  const double columns = static_cast<double>(tiling.splits) * tiling.partial_columns();
  if (tiling.splits == 1 || columns <= 2.0 * problem.n) return true;
  return !problem.has_unbounded_rows() && columns * problem.m * problem.planes() * 4 <= 32 << 20;
}

bool fits_in_registers(const GemmTiling& tiling) {
  if (tiling.is_sliced()) return tiling.sum_registers() + 40 <= std::min(65536 / (tiling.threads() + 128) / 8 * 8, 208);
  return tiling.accumulator_registers() + tiling.operand_registers() <= (tiling.has_three_warpgroups() ? 128 : 208);
}

/// About what a thread holds once the main loop is over. ptxas loads and computes far ahead, most of all in a team.
int epilogue_registers(const GemmTiling& tiling) {
  const GemmProblem& problem = tiling.problem;
  const bool is_team = tiling.teams > 1;
  const int rows = tiling.is_transposed() ? tiling.tile_m / 4 : 4 * tiling.tile_m / tiling.threads();
  const int for_vectors = tiling.column_bytes() / 16 + (problem.scaling == GemmScaling::row ? rows : 0);
  const int for_heavy_epilogue = is_team ? 64 + 8 * size_of(problem.out_dtype) : tiling.sum_registers() > 128 ? 48 : 32;
  // Each of their elements has an address and a guard of its own.
  const int odd_tensors = !problem.has_odd_output() ? 0 : problem.residual ? 3 : is_hopper(tiling.gpu) ? 0 : 1;
  // A residual's loads are hoisted beside 64-bit offsets, or beside the addresses of operands that threads move.
  const int crowded_residuals = !problem.residual ? 0 : problem.has_wide_output() ? 2 : problem.moves_operands();
  const bool waits_for_tanh = problem.activation == GemmActivation::silu && !problem.gated;  // with little else to do
  const int for_turning = problem.turns_operands() ? 32 : 0;  // addresses that last from tile to tile
  return tiling.sum_registers() + for_vectors + for_turning + (is_team && waits_for_tanh ? 48 : 0) +
         for_heavy_epilogue * ((problem.has_light_epilogue() ? 0 : 1) + odd_tensors + crowded_residuals);
}

/// Threads that load such rows keep an address for each, and a register for each element on its way.
bool has_room_for_odd_rows(const GemmTiling& tiling) {
  const int element_bytes = size_of(tiling.problem.a_dtype);
  return !tiling.has_three_warpgroups() && tiling.stage_bytes() / element_bytes <= 160 * tiling.threads() &&
         tiling.sum_registers() <= (element_bytes == 1 ? 64 : 96);
}

/// A thread of a transposed tile has many rows, and no two neighbours in any. That suits only what TMA moves.
bool transposes_well(const GemmTiling& tiling) {
  const GemmProblem& problem = tiling.problem;
  if (problem.is_packed()) return tiling.tile_m % (8 * tiling.cluster_n) == 0;
  const bool moves_elements =
      !problem.has_light_epilogue() || problem.has_odd_output() || problem.scaling == GemmScaling::block;
  const bool has_instruction = problem.a_dtype != DType::i8 || tiling.tile_m <= 24 || tiling.tile_m % 16 == 0;
  return is_hopper(tiling.gpu) && !problem.transpose_a && has_instruction &&
         tiling.tile_m % (8 * tiling.cluster_n) == 0 && (!moves_elements || tiling.sum_registers() <= 16);
}

/// Leaves out what can run, but would spill or lose a fast instruction.
bool is_promising(const GemmTiling& tiling) {
  const GemmProblem& problem = tiling.problem;
  const bool splits_evenly =
      tiling.splits == 1 || std::int64_t{tiling.steps()} * (tiling.splits - 1) * tiling.tile_k < problem.k;
  if (!splits_evenly || !workspace_is_allowed(tiling) || stages_beside(tiling, 0) < 1) return false;
  // Under stream-K, an epilogue's own tensors couldn't be proven right in place.
  if (tiling.is_stream_k() &&
      (problem.moves_operands() || problem.own_epilogue || tiling.steps() < 2 * tiling.least_steps()))
    return false;
  if (tiling.is_transposed() && !transposes_well(tiling)) return false;
  if (tiling.is_sliced()) {
    const bool suits_instruction =
        tiling.tile_m <= 32 || (is_hopper(tiling.gpu) && tiling.tile_n == GemmTiling::warpgroup_rows);
    const int registers = tiling.sum_registers() + tiling.operand_registers() / 2 + 32;
    return suits_instruction && stages_that_fit(tiling) >= 2 && registers * (tiling.threads() + 32) <= 65536 &&
           (!problem.gathers || tiling.cluster() == 1);
  }
  if (!is_hopper(tiling.gpu))
    return tiling.tile_n % 32 == 0 && tiling.tile_m != 192 &&
           tiling.accumulator_registers() + tiling.operand_registers() <= 128;

  // Threads that load or transpose operands themselves need all the help that they can get.
  const bool is_fed = !problem.moves_operands();
  if (!is_fed && tiling.teams * tiling.cluster() > 1) return false;
  if (problem.gathers && tiling.cluster() > 1) return false;
  if (problem.has_odd_operands() && !has_room_for_odd_rows(tiling)) return false;
  // A cluster gains most on the larger tile. Grouped GEMMs can share only `a`.
  const bool shares_smaller = problem.is_packed()    ? tiling.cluster_m > 1
                              : tiling.cluster_m > 1 ? tiling.width() < tiling.tile_m
                                                     : tiling.cluster_n > 1 && tiling.tile_m < tiling.width();
  if (shares_smaller && problem.form != GemmForm::grouped) return false;
  const int out_step = 32 / size_of(problem.out_dtype), b_step = problem.transpose_b ? 1 : 32 * problem.weights();
  if (tiling.tile_n % out_step != 0 || tiling.tile_n % b_step != 0 || tiling.product_width() % 16 != 0) return false;
  if (tiling.has_three_warpgroups())
    return tiling.accumulator_registers() + tiling.operand_registers() / 2 <= (is_fed ? 96 : 64) &&
           epilogue_registers(tiling) <= 96;
  const bool converts = problem.promotes() && problem.a_dtype == DType::i8;
  const bool is_among_smallest =
      tiling.teams == 1 && tiling.sum_registers() <= std::max(32, b_step * problem.weights() / 2);
  const bool has_room = epilogue_registers(tiling) <= 216 || is_among_smallest;
  return tiling.accumulator_registers() + tiling.operand_registers() <= (is_fed && !converts ? 192 : 128) && has_room &&
         tiling.tile_m * tiling.width() <= 256 * 192;
}

/// Every combination of the values that are worth a try, with the stages left as they are given.
std::vector<GemmTuning> combinations(const GemmProblem& problem, const GpuTraits& gpu, const GemmTuning& given) {
  std::vector<GemmTuning> all{given};
  const auto vary = [&]<class Value>(Value GemmTuning::*setting, const std::vector<Value>& values) {
    if (given.*setting != Value{}) return;
    std::vector<GemmTuning> varied;
    for (GemmTuning tuning : all) {
      for (const Value value : values) {
        tuning.*setting = value;
        varied.push_back(tuning);
      }
    }
    all = std::move(varied);
  };
  const auto one_unless = [](bool allowed, const std::vector<int>& values) {
    return allowed ? values : std::vector{1};
  };
  const bool grouped = problem.form == GemmForm::grouped;
  const bool is_sliced = given.schedule == GemmSchedule::sliced_k;
  const int depth = 128 / size_of(problem.a_dtype);
  std::vector<int> widths;
  for (int width = 256 / problem.weights(); width > 0; width -= 16) {
    const bool suits_scales = (problem.scaling != GemmScaling::block || 256 % width == 0) &&
                              (problem.out_scaling != OutScaling::block || width == scale_block);
    if (suits_scales && (!problem.is_packed() || is_sliced || width % GemmTiling::warpgroup_rows == 0))
      widths.push_back(width);
  }
  std::vector<int> heights{128, 256, 192, 64};
  for (int height = 8; height < std::min(problem.m + 16, 256); height += 8) {
    if (height % GemmTiling::warpgroup_rows != 0) heights.push_back(height);
  }
  vary(&GemmTuning::tile_m, heights);
  vary(&GemmTuning::tile_n, widths);
  std::erase_if(all, std::not_fn(has_whole_bands));
  std::vector<int> depths{depth, is_hopper(gpu) ? 2 * depth : depth / 2};
  if (problem.promotes()) depths = {scale_block};
  if (problem.is_packed()) {
    depths = is_sliced ? std::vector{256, 512, 1024} : std::vector{64, 128, 256};
    std::erase_if(depths, [form = problem.packed_form()](int own) { return !form.takes_steps_of(own); });
  }
  vary(&GemmTuning::tile_k, depths);
  vary(&GemmTuning::splits,
       one_unless(may_split(problem) && !is_sliced, {1, 2, 3, 4, 5, 6, 8, 11, 16, 22, 32, max_splits}));
  vary(&GemmTuning::cluster_m, one_unless(is_hopper(gpu) && !grouped && given.cluster_n <= 1, {1, 2}));
  vary(&GemmTuning::cluster_n, one_unless(is_hopper(gpu) && given.cluster_m <= 1, {1, 2}));
  vary(&GemmTuning::teams, one_unless(is_hopper(gpu), {1, 2}));
  std::erase_if(all, [&](const GemmTuning& tuning) {
    return (tuning.cluster_m > 1 && tuning.cluster_n > 1) ||
           (tuning.schedule == GemmSchedule::stream_k && !may_stream(problem, tuning)) ||
           (is_sliced && !may_slice(problem, tuning));
  });
  return all;
}

/// A caller who sets the splits has chosen how K is shared.
std::vector<GemmTuning> combinations_of_all_schedules(const GemmProblem& problem, const GpuTraits& gpu,
                                                      GemmTuning given) {
  if (given.schedule != GemmSchedule::by_model) return combinations(problem, gpu, given);
  std::vector<GemmTuning> all;
  for (const GemmSchedule schedule : {GemmSchedule::tiles, GemmSchedule::stream_k, GemmSchedule::sliced_k}) {
    given.schedule = schedule;
    if (schedule == GemmSchedule::sliced_k && !may_slice(problem, given)) break;
    std::ranges::copy(combinations(problem, gpu, given), std::back_inserter(all));
    if (given.splits != 0) break;
  }
  return all;
}

}  // namespace

std::vector<GemmTuning> ranked_tunings(std::string_view operation, const GemmProblem& problem, const GpuTraits& gpu,
                                       const GemmTuning& given, const std::optional<FittedCosts>& trial_costs) {
  check_tuning(operation, problem, gpu, given);
  const FittedCosts costs = trial_costs.value_or(problem.is_packed() ? packed_costs : FittedCosts{});
  // The others are for a caller whose settings leave nothing promising.
  std::multimap<double, GemmTuning> promising, others;
  for (const GemmTuning& tuning : combinations_of_all_schedules(problem, gpu, given)) {
    GemmTiling tiling{tuning, problem, gpu};
    if (!fits_in_registers(tiling) || (given.splits == 0 && !workspace_is_allowed(tiling))) continue;
    const bool is_good = is_promising(tiling);
    if (!is_good && !promising.empty()) continue;
    const int fitting = stages_that_fit(tiling);
    for (const int stages : given.stages == 0 ? stage_counts(tiling, fitting) : std::set{given.stages}) {
      tiling.stages = std::min(stages, fitting);
      const double time = stages_beside(tiling, 0) < 1 ? HUGE_VAL : predicted_microseconds(tiling, costs);
      (is_good ? promising : others).emplace(time, tiling)->second.stages = stages;
    }
  }
  std::vector<GemmTuning> ranked;
  for (const auto& [time, tuning] : promising.empty() ? others : promising) ranked.push_back(tuning);
  require(!ranked.empty(), operation, "tile_n", given.tile_n,
          "smaller, for the sums of tile_m rows to fit in registers");
  return ranked;
}

std::vector<GemmTuning> varied_best(const std::vector<GemmTuning>& ranked) {
  constexpr int most = 16, most_alike = 3;
  std::vector<GemmTuning> best;
  for (const GemmTuning& tuning : ranked) {
    const auto is_alike = [&](const GemmTuning& other) {
      return other.tile_m == tuning.tile_m && other.tile_n == tuning.tile_n;
    };
    if (std::ranges::count_if(best, is_alike) < most_alike) best.push_back(tuning);
    if (best.size() == most) break;
  }
  return best;
}

}  // namespace tilejit::kernels
