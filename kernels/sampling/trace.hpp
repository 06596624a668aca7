#pragma once
#include "sampling/host/parameters.hpp"

namespace tilejit::kernels {

/// Each takes the members of its operation's arguments that are there, in their order.
void trace(const SampleParameters& parameters);
void trace(const LogProbsParameters& parameters);

}  // namespace tilejit::kernels
