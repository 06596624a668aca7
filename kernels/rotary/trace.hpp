#pragma once
#include "rotary/host/parameters.hpp"

namespace tilejit::kernels {

/// Takes the members of the operation's arguments that are there, in their order. With norms, eps and norm_offset
/// follow.
void trace(const RotateAndAppendParameters& parameters);

}  // namespace tilejit::kernels
