#pragma once
#include "training/host/parameters.hpp"

namespace tilejit::kernels {

/// Each takes the members of its operation's arguments that are there, in their order.
void trace(const ActivationParameters<Activate>& parameters);
void trace(const ActivationParameters<ActivateBackward>& parameters);
void trace(const GroupedGemmBackwardParameters& parameters);

}  // namespace tilejit::kernels
