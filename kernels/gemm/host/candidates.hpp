// The tunings that can run a problem.
#pragma once
#include <optional>
#include <string_view>
#include <vector>

#include "gemm/host/fitted_costs.hpp"
#include "gemm/host/problem.hpp"

namespace tilejit::kernels {

/// Complete tunings that keep what `given` fixes, the fastest by the cost model first. Throws if there is none.
std::vector<GemmTuning> ranked_tunings(std::string_view operation, const GemmProblem& problem, const GpuTraits& gpu,
                                       const GemmTuning& given, const std::optional<FittedCosts>& trial_costs = {});

/// The few of them that are worth timing, in the same order: not too many with the same tiles.
std::vector<GemmTuning> varied_best(const std::vector<GemmTuning>& ranked);

}  // namespace tilejit::kernels
