// What a producer's rings and the user's channels are both made of.
#pragma once
#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

/// The tile with a first dimension for the slot. `schedule` learns its layout.
ir::Buffer make_slots(const ir::Buffer& tile, int slots, Schedule& schedule);

/// Gives the channel its mbarriers. `schedule` learns their layout.
void add_mbarriers(ir::ChannelNode& channel, Schedule& schedule);

ir::Copy into_slot(ir::Copy copy, const ir::Buffer& slots, const ir::Var& slot);

/// What a TMA load brings. Whole boxes count, also where they overhang the tensor.
int loaded_bytes(const ir::Copy& copy);

/// Whether two regions of a tile start at constants and have no element in common.
bool are_disjoint_parts(const ir::Region& a, const ir::Region& b);

/// Whether two loads move the same shape out of one tensor.
bool load_alike(const ir::Copy& a, const ir::Copy& b);

}  // namespace tilejit::passes
