#include "gemm/host/tuning_rules.hpp"

#include "gemm/host/tiling.hpp"
#include "host/checks.hpp"

namespace tilejit::kernels {

bool has_whole_bands(const GemmTuning& tuning) {
  return tuning.schedule == GemmSchedule::sliced_k || tuning.tile_m % GemmTiling::warpgroup_rows == 0 ||
         tuning.tile_n % GemmTiling::warpgroup_rows == 0;
}

bool may_split(const GemmProblem& problem) { return problem.form != GemmForm::grouped && !problem.batch_invariant; }

bool may_stream(const GemmProblem& problem, const GemmTuning& tuning) {
  return may_split(problem) && problem.form == GemmForm::plain &&
         std::max({tuning.splits, tuning.cluster_m, tuning.cluster_n, tuning.teams}) <= 1;
}

// TMA must be able to take a tile's scales and zero points, and a block has at most 1,024 threads.
bool may_slice(const GemmProblem& problem, const GemmTuning& tuning) {
  if (!problem.is_packed() || !may_split(problem) || problem.out_scaling != OutScaling::none) return false;
  const PackedForm form = problem.packed_form();
  const int slices = GemmTiling{tuning, problem, {}}.slices();
  const int columns = form.zeros || form.scale_rows > 1 ? 32 : 16;
  const int depth = tuned_or(tuning.tile_k, 512);
  const bool fits_k = form.takes_steps_of(depth) &&
                      (tuning.tile_n == 0 || (depth % slices == 0 && form.takes_steps_of(depth / slices)));
  return fits_k && tuning.tile_n <= 112 && tuning.tile_n % columns == 0 &&
         std::max({tuning.splits, tuning.cluster_m, tuning.teams}) <= 1;
}

void check_tuning(std::string_view operation, const GemmProblem& problem, const GpuTraits& gpu,
                  const GemmTuning& given) {
  require(gpu.capability >= 80, operation, "capability", gpu.capability, "80 or more");
  require(gpu.sm_count > 0 && gpu.sm_count <= 65536, operation, "sm_count", gpu.sm_count, "from 1 to 65536");
  require(gpu.shared_bytes >= 48 * 1024, operation, "shared_bytes", gpu.shared_bytes, "49152 or more");
  const auto check = [&](std::string_view name, int value, int step, int most) {
    if (value >= 0 && value <= most && value % step == 0) return;
    const std::string multiple = step > 1 ? "a multiple of " + std::to_string(step) + " " : "";
    require(false, operation, name, value, multiple + "from 0 to " + std::to_string(most));
  };
  const bool grouped = problem.form == GemmForm::grouped, is_sliced = given.schedule == GemmSchedule::sliced_k;
  check("tile_m", given.tile_m, 8, 256);
  check("tile_n", given.tile_n, problem.is_packed() && !is_sliced ? GemmTiling::warpgroup_rows : 16,
        256 / problem.weights());
  check("tile_k", given.tile_k, problem.promotes() ? scale_block : 32 / size_of(problem.a_dtype),
        problem.promotes() ? scale_block
        : is_sliced        ? 1024
                           : 256);
  require(!problem.is_packed() || given.tile_k == 0 || problem.packed_form().takes_steps_of(given.tile_k), operation,
          "tile_k", given.tile_k, "a multiple of 64, and a multiple or a divisor of group_size");
  require(problem.out_scaling != OutScaling::block || tuned_or(given.tile_n, scale_block) == scale_block, operation,
          "tile_n", given.tile_n, "128 with an out_scale by blocks");
  require(given.schedule >= GemmSchedule::by_model && given.schedule <= GemmSchedule::sliced_k, operation, "schedule",
          static_cast<int>(given.schedule), "a GemmSchedule");
  if (given.schedule == GemmSchedule::stream_k && !may_stream(problem, given)) {
    throw Error(std::string(operation) +
                ": the schedule stream_k takes no batch, groups, batch_invariant, splits, clusters or teams.");
  }
  if (is_sliced && !may_slice(problem, given)) {
    throw Error(std::string(operation) +
                ": the schedule sliced_k needs quantized weights, a tile_n up to 112 (a multiple of 32 with zero "
                "points or fp8), and a tile_k whose slices are multiples of 64 and fit group_size. It takes no groups, "
                "batch_invariant, out_scale, splits, cluster_m or teams.");
  }
  check("stages", given.stages, 1, 32);
  check("splits", given.splits, 1, may_split(problem) ? max_splits : 1);
  check("cluster_m", given.cluster_m, 1, grouped ? 1 : 8);
  check("cluster_n", given.cluster_n, 1, given.cluster_m > 1 ? 1 : 8);
  check("teams", given.teams, 1, 2);
  require(has_whole_bands(given), operation, "tile_n", given.tile_n, "a multiple of 64 unless tile_m is one");
  require(problem.scaling != GemmScaling::block || given.tile_n == 0 || 256 % given.tile_n == 0, operation, "tile_n",
          given.tile_n, "a power of two with block scales");
}

}  // namespace tilejit::kernels
