// Which tunings a problem allows. A setting of 0 allows anything.
#pragma once
#include <string_view>

#include "gemm/host/problem.hpp"

namespace tilejit::kernels {

inline constexpr int max_splits = 64;

bool has_whole_bands(const GemmTuning& tuning);
bool may_split(const GemmProblem& problem);
bool may_stream(const GemmProblem& problem, const GemmTuning& tuning);
bool may_slice(const GemmProblem& problem, const GemmTuning& tuning);

/// Throws, and names the setting that is out of its range.
void check_tuning(std::string_view operation, const GemmProblem& problem, const GpuTraits& gpu,
                  const GemmTuning& given);

}  // namespace tilejit::kernels
