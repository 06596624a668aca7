#include "compiler/lower/named_barriers.hpp"

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

const passes::Wiring& wiring_of(const Context& context, const Channel& channel) {
  return context.schedule().block.wiring.at(channel);
}

/// The barriers of a constant slot that this group arrives or waits at.
void meet_at_slot(Context& context, const Channel& channel, int slot, SlotState state, bool waits) {
  const passes::Wiring& wiring = wiring_of(context, channel);
  const bool is_ring = channel->kind == ChannelKind::ring;
  int id = wiring.first_barrier + slot * (1 + count_of(wiring.readers));
  const std::string name =
      is_ring ? fmt::format("\"slot {} of {} is {}\"", slot, channel->name, state == SlotState::full ? "full" : "free")
              : channel->name;
  const auto meet_with = [&](int reader_threads) {
    context.emit(thread::EventBarrier{name, id, wiring.writer_threads + reader_threads, waits, context.waits_apart()});
  };
  if (state == SlotState::empty) return meet_with(wiring.reader_threads());
  if (is_ring) ++id;
  for (const passes::Wiring::Reader& reader : wiring.readers) {
    if (!waits || reader.first_thread == context.schedule().group.first_thread) meet_with(reader.threads);
    ++id;
  }
}

void meet(Context& context, const Channel& channel, const Expr& slot, SlotState state, bool waits) {
  for (int number = 0; number < std::max(channel->slots, 1); ++number)
    context.when(equal(slot, integer(number)), [&] { meet_at_slot(context, channel, number, state, waits); });
}

Expr place_in_turns(Context& context) {
  return context.schedule().team ? ref(context.schedule().team) : context.uniform_warp() / 4;
}

void pace(Context& context, const passes::Wiring& wiring, const Expr& place, bool waits) {
  context.emit(
      thread::Pace{simplify(place + wiring.first_barrier), 2 * wiring.writer_threads, waits, context.waits_apart()});
}

}  // namespace

void signal_state(Context& context, const Channel& channel, const Expr& slot, SlotState state) {
  meet(context, channel, slot, state, false);
}

void await_state(Context& context, const Channel& channel, const Expr& slot, SlotState state) {
  meet(context, channel, slot, state, true);
}

void take_turn(Context& context, const Channel& turn) {
  pace(context, wiring_of(context, turn), place_in_turns(context), true);
}

void pass_turn(Context& context, const Channel& turn) {
  const passes::Wiring& wiring = wiring_of(context, turn);
  pace(context, wiring, (place_in_turns(context) + 1) % count_of(wiring.readers), false);
}

void start_turns(Context& context, const Channel& turn) {
  if (context.schedule().team) return;
  const int last = count_of(wiring_of(context, turn).readers) - 1;
  context.when(equal(place_in_turns(context), integer(last)), [&] { pass_turn(context, turn); });
}

void end_turns(Context& context, const Channel& turn) {
  if (!context.schedule().team) context.when(is_zero(place_in_turns(context)), [&] { take_turn(context, turn); });
}

}  // namespace tilejit::lower
