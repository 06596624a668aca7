#include "compiler/lower/channels.hpp"

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/boxes.hpp"
#include "compiler/passes/loops.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

// The rows of a ring's barriers.
constexpr int full = 0;
constexpr int empty = 1;

thread::Address barrier_of(Context& context, const Channel& channel, int row, const Expr& slot) {
  return address_of(context, channel->barriers, {integer(row), slot});
}

int blocks_sharing(const Context& context, const Channel& channel) {
  return channel->multicast.empty() ? 1 : context.schedule().kernel.cluster;
}

bool is_multicast(const Copy& copy, const Channel& channel) {
  return std::ranges::count(channel->multicast, copy.target.buffer) > 0;
}

Expr value_of(const Buffer& counter) { return load(counter, {integer(0)}); }
Expr is_last(const Expr& slot, const Channel& channel) { return equal(slot, integer(channel->slots - 1)); }

void set(Context& context, const Buffer& counter, const Expr& value) {
  context.emit(thread::Assign{{counter, integer(0)}, value});
}

void advance(Context& context, const Buffer& counter, const Channel& channel) {
  set(context, counter, select(is_last(value_of(counter), channel), integer(0), value_of(counter) + 1));
}

}  // namespace

void initialise_channel(Context& context, const Channel& channel) {
  const int warps = context.schedule().kernel.threads / layout::warp_size * blocks_sharing(context, channel);
  context.repeat("slot", channel->slots, [&](const Expr& slot) {
    context.emit(thread::MbarrierInit{barrier_of(context, channel, full, slot), 1});
    context.emit(thread::MbarrierInit{barrier_of(context, channel, empty, slot), warps});
  });
}

ChannelCursors::ChannelCursors(Context& context, const Block& body) : context_(context) {
  for_each_operation(body, [&](const Stmt& stmt) {
    const auto* load = stmt.as<ChannelLoad>();
    const auto* wait = stmt.as<ChannelWait>();
    if (!load && !wait) return;
    const Channel& channel = load ? load->channel : wait->channel;
    if (cursors_.contains(channel)) return;
    // A fresh barrier lets a wait on phase 1 pass, so the producer finds every slot free.
    cursors_[channel] = {declare_counter(channel->name + "_slot", 0),
                         declare_counter(channel->name + "_phase", load ? 1 : 0),
                         load ? nullptr : declare_counter(channel->name + "_oldest", 0)};
  });
}

Buffer ChannelCursors::declare_counter(std::string name, int start) {
  Buffer counter = context_.declare(std::move(name), DType::i32, 1);
  set(context_, counter, integer(start));
  return counter;
}

void ChannelCursors::take_next(const Channel& channel, const Var& slot, int row) {
  const Cursor& cursor = cursors_.at(channel);
  context_.emit(thread::Let{slot, value_of(cursor.slot)});
  context_.emit(thread::MbarrierWait{barrier_of(context_, channel, row, ref(slot)), value_of(cursor.phase)});
  move_on(channel);
}

void ChannelCursors::move_on(const Channel& channel) {
  const Cursor& cursor = cursors_.at(channel);
  set(context_, cursor.phase, value_of(cursor.phase) ^ cast(DType::i32, is_last(value_of(cursor.slot), channel)));
  advance(context_, cursor.slot, channel);
}

void ChannelCursors::load(const ChannelLoad& load) {
  take_next(load.channel, load.slot, empty);
  const thread::Address barrier = barrier_of(context_, load.channel, full, ref(load.slot));
  int bytes = 0;  // whole boxes count, also where they overhang the tensor
  for (const Copy& copy : load.copies) {
    const int senders = is_multicast(copy, load.channel) ? blocks_sharing(context_, load.channel) : 1;
    bytes += static_cast<int>(product(shape_of(copy.target))) * size_of(copy.pad->dtype) * senders;
  }
  context_.emit(thread::MbarrierArrive{barrier, bytes});
  for (const Copy& copy : load.copies) {
    context_.set_location(copy.where);
    context_.comment("copy " + passes::describe(copy));
    for_each_box(
        context_, copy.source, copy.target, [&](int map, const std::vector<Expr>& at, const thread::Address& box) {
          context_.emit(thread::TmaLoad{box, map, at, barrier, copy.read_once, is_multicast(copy, load.channel)});
        });
  }
}

void ChannelCursors::wait(const ChannelWait& wait) { take_next(wait.channel, wait.slot, full); }

void ChannelCursors::release(const ChannelRelease& release) {
  const Channel& channel = release.channel;
  const Buffer& oldest = cursors_.at(channel).oldest;
  if (channel->generic_access) context_.emit(thread::Signal::proxy_fence);
  context_.emit(thread::Signal::warp_sync);
  const int blocks = blocks_sharing(context_, channel);
  context_.when(blocks > 1 ? less(context_.lane(), integer(blocks)) : is_zero(context_.lane()), [&] {
    context_.emit(thread::MbarrierArrive{.barrier = barrier_of(context_, channel, empty, value_of(oldest)),
                                         .block = blocks > 1 ? simplify(context_.lane()) : nullptr});
  });
  advance(context_, oldest, channel);
}

void ChannelCursors::skip(const ChannelSkip& skip) {
  move_on(skip.channel);
  advance(context_, cursors_.at(skip.channel).oldest, skip.channel);
}

void ChannelCursors::drain() {
  for (const Channel& channel : context_.schedule().channels) {
    const auto cursor = cursors_.find(channel);
    if (channel->multicast.empty() || cursor == cursors_.end() || cursor->second.oldest) continue;
    context_.comment("wait for the cluster's last releases");
    context_.repeat(
        "last", channel->slots, [&](const Expr&) { take_next(channel, make_index("slot", channel->slots), empty); },
        thread::Unroll::never);
  }
}

}  // namespace tilejit::lower
