#include "compiler/lower/channels.hpp"

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/boxes.hpp"
#include "compiler/lower/named_barriers.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

// The rows of a channel's mbarriers.
constexpr int full = 0;
constexpr int empty = 1;

thread::Address barrier_of(Context& context, const Channel& channel, int row, const Expr& slot) {
  return address_of(context, channel->barriers, {integer(row), slot});
}

int blocks_sharing(const Context& context, const Channel& channel) {
  return channel->multicast.empty() ? 1 : context.schedule().kernel.cluster;
}

Expr value_of(const Buffer& counter) { return counter ? load(counter, {integer(0)}) : integer(0); }
Expr is_last(const Expr& slot, const Channel& channel) { return equal(slot, integer(channel->slots - 1)); }

void set(Context& context, const Buffer& counter, const Expr& value) {
  context.emit(thread::Assign{{counter, integer(0)}, value});
}

void advance(Context& context, const Buffer& counter, const Channel& channel) {
  if (counter) set(context, counter, select(is_last(value_of(counter), channel), integer(0), value_of(counter) + 1));
}

/// A thread that the readers don't wait for could fall two phases behind, and then wait for ever.
Expr writers_who_wait(const Context& context, const Channel& channel) {
  return channel->filled_by_threads || channel->gathered ? boolean(true) : is_zero(context.thread());
}

void comment_on(Context& context, std::string_view verb, const Channel& channel) {
  if (channel->written_by_role) context.comment(fmt::format("{} {}", verb, channel->name));
}

}  // namespace

void initialise_channel(Context& context, const Channel& channel) {
  const passes::Wiring& wiring = context.schedule().block.wiring.at(channel);
  const int writers = (channel->loaded_by_tma ? 1 : 0) +
                      (channel->filled_by_threads ? wiring.writer_threads / layout::warp_size : 0) +
                      (channel->gathered ? wiring.writer_threads : 0);
  const int readers = wiring.reader_threads() / layout::warp_size * blocks_sharing(context, channel);
  context.repeat("slot", channel->slots, [&](const Expr& slot) {
    context.emit(thread::MbarrierInit{barrier_of(context, channel, full, slot), writers});
    if (channel->kind == ChannelKind::ring)
      context.emit(thread::MbarrierInit{barrier_of(context, channel, empty, slot), readers});
  });
}

thread::Address full_barrier(Context& context, const Channel& channel, const Expr& slot) {
  return barrier_of(context, channel, full, slot);
}

void lower_bulk_load(Context& context, const BulkLoad& load) {
  const Copy& copy = load.copy;
  const thread::Address barrier = barrier_of(context, load.channel, full, load.slot);
  const bool is_multicast = std::ranges::count(load.channel->multicast, copy.target.buffer) > 0;
  context.comment("copy " + passes::describe(copy));
  context.when(is_zero(context.thread()), [&] {
    for_each_box(context, copy.source, copy.target,
                 [&](int map, const std::vector<Expr>& at, const thread::Address& box) {
                   context.emit(thread::TmaLoad{box, map, at, barrier, copy.read_once, is_multicast});
                 });
  });
}

ChannelCursors::ChannelCursors(Context& context, const Block& body) : context_(context) {
  for (const Channel& channel : context.schedule().channels) {
    if (channel->kind == ChannelKind::turn) start_turns(context, channel);
  }
  for_each_operation(body, [&](const Stmt& stmt) {
    const Channel channel = channel_of(stmt);
    if (!channel) return;
    if (!cursors_.contains(channel)) start(channel, writes_channel(stmt));
    ++cursors_.at(channel).operations;
  });
}

void ChannelCursors::start(const Channel& channel, bool writes) {
  Cursor& cursor = cursors_[channel] = {writes};
  const bool is_ring = channel->kind == ChannelKind::ring;
  if (is_ring && (channel->barriers || channel->slots > 1)) cursor.slot = declare_counter(channel->name + "_slot", 0);
  // A fresh mbarrier lets a wait on phase 1 pass, so the writer finds every slot free.
  if (channel->barriers && (is_ring || !writes))
    cursor.phase = declare_counter(channel->name + "_phase", writes ? 1 : 0);
  if (cursor.slot && (!writes || channel->filled_by_threads || channel->gathered))
    cursor.oldest = declare_counter(channel->name + "_oldest", 0);
  if (!is_ring || channel->barriers || writes) return;
  for (int slot = 0; slot < channel->slots; ++slot) signal_state(context_, channel, integer(slot), SlotState::empty);
}

Buffer ChannelCursors::declare_counter(std::string name, int start) {
  Buffer counter = context_.declare(std::move(name), DType::i32, 1);
  set(context_, counter, integer(start));
  return counter;
}

void ChannelCursors::take_next(const Channel& channel, const Var& slot, int row, const Expr& waits) {
  const Cursor& cursor = cursors_.at(channel);
  if (slot) context_.emit(thread::Let{slot, value_of(cursor.slot)});
  const Expr index = slot ? ref(slot) : integer(0);
  if (channel->barriers) {
    context_.when(waits, [&] {
      context_.emit(thread::MbarrierWait{barrier_of(context_, channel, row, index), value_of(cursor.phase)});
    });
  } else {
    await_state(context_, channel, index, row == full ? SlotState::full : SlotState::empty);
  }
  move_on(channel);
}

void ChannelCursors::move_on(const Channel& channel) {
  const Cursor& cursor = cursors_.at(channel);
  if (cursor.phase)
    set(context_, cursor.phase, value_of(cursor.phase) ^ cast(DType::i32, is_last(value_of(cursor.slot), channel)));
  advance(context_, cursor.slot, channel);
}

void ChannelCursors::hand_on(const Channel& channel, int row) {
  const Buffer& oldest = cursors_.at(channel).oldest;
  if (channel->barriers) {
    context_.emit(thread::Signal::warp_sync);
    const int blocks = blocks_sharing(context_, channel);
    context_.when(blocks > 1 ? less(context_.lane(), integer(blocks)) : is_zero(context_.lane()), [&] {
      context_.emit(thread::MbarrierArrive{.barrier = barrier_of(context_, channel, row, value_of(oldest)),
                                           .block = blocks > 1 ? simplify(context_.lane()) : nullptr});
    });
  } else {
    signal_state(context_, channel, value_of(oldest), row == full ? SlotState::full : SlotState::empty);
  }
  advance(context_, oldest, channel);
}

void ChannelCursors::lower(const ChannelAcquire& acquire) {
  const Channel& channel = acquire.channel;
  const bool is_ring = channel->kind == ChannelKind::ring;
  const Expr issues_loads = is_zero(context_.thread());
  if (is_ring) {
    comment_on(context_, "acquire", channel);
    take_next(channel, acquire.slot, empty, writers_who_wait(context_, channel));
  }
  if (!channel->loaded_by_tma) return;
  context_.when(issues_loads, [&] {
    // No release has fenced an event's last reads. A role may load a tile that it gathered the time before.
    if (!is_ring || channel->writer_fences || (channel->gathered && channel->written_by_role))
      context_.emit(thread::Signal::proxy_fence);
    const Expr slot = is_ring ? ref(acquire.slot) : integer(0);
    context_.emit(thread::MbarrierArrive{barrier_of(context_, channel, full, slot), acquire.bytes});
  });
}

void ChannelCursors::lower(const ChannelCommit& commit) {
  const Channel& channel = commit.channel;
  if (channel->kind == ChannelKind::turn) return pass_turn(context_, channel);
  if (channel->gathered) {
    const Buffer& oldest = cursors_.at(channel).oldest;
    context_.emit(
        thread::MbarrierArrive{.barrier = full_barrier(context_, channel, value_of(oldest)), .after_copies = true});
    if (!channel->filled_by_threads) advance(context_, oldest, channel);
  }
  if (!channel->filled_by_threads) return;
  if (commit.proxy_fence) context_.emit(thread::Signal::proxy_fence);
  comment_on(context_, channel->kind == ChannelKind::event ? "set" : "commit", channel);
  hand_on(channel, full);
}

void ChannelCursors::lower(const ChannelWait& wait) {
  if (wait.channel->kind == ChannelKind::turn) return take_turn(context_, wait.channel);
  comment_on(context_, "wait for", wait.channel);
  take_next(wait.channel, wait.slot, full, boolean(true));
  if (wait.channel->gathered) context_.emit(thread::Signal::proxy_fence);  // for wgmma; the writer has gone on
}

void ChannelCursors::lower(const ChannelRelease& release) {
  comment_on(context_, "release", release.channel);
  if (release.channel->generic_access && !release.channel->writer_fences) context_.emit(thread::Signal::proxy_fence);
  hand_on(release.channel, empty);
}

void ChannelCursors::lower(const ChannelSkip& skip) {
  move_on(skip.channel);
  advance(context_, cursors_.at(skip.channel).oldest, skip.channel);
}

std::vector<Channel> ChannelCursors::rings_in_step(const For& loop) const {
  std::vector<Channel> rings;
  for (auto stmt = loop.body.begin(); stmt != loop.body.end(); ++stmt) {
    if (!stmt->as<ChannelWait>()) continue;
    const Channel ring = channel_of(*stmt);
    const auto releases = [&](const Stmt& later) { return later.as<ChannelRelease>() && channel_of(later) == ring; };
    if (ring->kind == ChannelKind::ring && ring->barriers && cursors_.at(ring).operations == 2 &&
        std::any_of(stmt, loop.body.end(), releases) && ring->slots > 1 &&
        (rings.empty() || ring->slots == rings.front()->slots))
      rings.push_back(ring);
  }
  return rings;
}

Expr ChannelCursors::next_slot(const Channel& ring) const { return value_of(cursors_.at(ring).slot); }

void ChannelCursors::restate(const std::vector<Channel>& rings, const Expr& slot) {
  for (const Channel& ring : rings) {
    const Cursor& cursor = cursors_.at(ring);
    set(context_, cursor.slot, slot);
    set(context_, cursor.oldest, slot);
    if (ring != rings.front()) set(context_, cursor.phase, value_of(cursors_.at(rings.front()).phase));
  }
}

void ChannelCursors::drain() {
  for (const Channel& channel : context_.schedule().channels) {
    if (channel->kind == ChannelKind::turn) end_turns(context_, channel);
    if (channel->kind != ChannelKind::ring || !cursors_.at(channel).writes) continue;
    if (channel->gathered) {
      context_.emit(thread::Signal::async_copy_commit);
      context_.emit(thread::WaitGroup{thread::WaitGroup::Kind::async_copy, 0});
    }
    if (!channel->barriers) {
      for (int slot = 0; slot < channel->slots; ++slot) await_state(context_, channel, integer(slot), SlotState::empty);
    } else if (!channel->multicast.empty()) {
      context_.comment("wait for the cluster's last releases");
      context_.repeat(
          "last", channel->slots,
          [&](const Expr&) {
            take_next(channel, make_index("slot", channel->slots), empty, writers_who_wait(context_, channel));
          },
          thread::Unroll::never);
    }
  }
}

}  // namespace tilejit::lower
