// The signals of a channel that has no mbarriers.
#pragma once
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

enum class SlotState : std::uint8_t { full, empty };

/// Tells the other end that a ring's slot, or an event, has reached the state.
void signal_state(Context& context, const ir::Channel& channel, const Expr& slot, SlotState state);
void await_state(Context& context, const ir::Channel& channel, const Expr& slot, SlotState state);

/// Each team, or else each warpgroup, waits at a barrier of its own, at which the one before it arrives.
void take_turn(Context& context, const ir::Channel& turn);
void pass_turn(Context& context, const ir::Channel& turn);

/// The last warpgroup gives the first one the turn to start with, and the first one is left with it. Teams instead
/// leave out their first take and their last pass.
void start_turns(Context& context, const ir::Channel& turn);
void end_turns(Context& context, const ir::Channel& turn);

}  // namespace tilejit::lower
