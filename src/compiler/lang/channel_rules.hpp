#pragma once
#include "compiler/ir/program.hpp"

namespace tilejit::lang {

/// Refuses a kernel in which an event or a channel doesn't lead from one role to others, a slot isn't handed on in the
/// body that took it, or a channel's tile is touched without its slot.
void check_channels(const std::vector<ir::Channel>& channels, const ir::Block& body);

}  // namespace tilejit::lang
