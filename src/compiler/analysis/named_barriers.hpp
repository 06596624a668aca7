// How a block's named barriers are shared out.
#pragma once

namespace tilejit::passes {

/// Number 0 joins the whole block, or all the roles that end a tile together.
inline constexpr int named_barrier_count = 16;

/// Each slot has one at which the writer waits, and then one for each reader. A barrier that readers had in common
/// would hold them up for each other.
constexpr int named_barriers_of_ring(int slots, int readers) { return slots * (1 + readers); }

}  // namespace tilejit::passes
