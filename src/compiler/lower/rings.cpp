#include "compiler/lower/rings.hpp"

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

thread::Address barrier_of(Context& context, const Ring& ring, int row, const Expr& slot) {
  return address_of(context, ring->barriers, {integer(row), slot});
}

int blocks_sharing(const Context& context, const Ring& ring) {
  return ring->multicast.empty() ? 1 : context.schedule().kernel.cluster;
}

bool is_multicast(const Copy& copy, const Ring& ring) {
  return std::ranges::count(ring->multicast, copy.target.buffer) > 0;
}

Expr value_of(const Buffer& counter) { return load(counter, {integer(0)}); }
Expr is_last(const Expr& slot, const Ring& ring) { return equal(slot, integer(ring->slots - 1)); }

void set(Context& context, const Buffer& counter, const Expr& value) {
  context.emit(thread::Assign{{counter, integer(0)}, value});
}

void advance(Context& context, const Buffer& counter, const Ring& ring) {
  set(context, counter, select(is_last(value_of(counter), ring), integer(0), value_of(counter) + 1));
}

}  // namespace

void initialise_ring(Context& context, const Ring& ring) {
  const int warps = context.schedule().kernel.threads / layout::warp_size * blocks_sharing(context, ring);
  context.repeat("slot", ring->slots, [&](const Expr& slot) {
    context.emit(thread::MbarrierInit{barrier_of(context, ring, full, slot), 1});
    context.emit(thread::MbarrierInit{barrier_of(context, ring, empty, slot), warps});
  });
}

RingCursors::RingCursors(Context& context, const Block& body) : context_(context) {
  for_each_operation(body, [&](const Stmt& stmt) {
    const auto* load = stmt.as<RingLoad>();
    const auto* wait = stmt.as<RingWait>();
    if (!load && !wait) return;
    const Ring& ring = load ? load->ring : wait->ring;
    if (cursors_.contains(ring)) return;
    // A fresh barrier lets a wait on phase 1 pass, so the producer finds every slot free.
    cursors_[ring] = {declare_counter(ring->name + "_slot", 0), declare_counter(ring->name + "_phase", load ? 1 : 0),
                      load ? nullptr : declare_counter(ring->name + "_oldest", 0)};
  });
}

Buffer RingCursors::declare_counter(std::string name, int start) {
  Buffer counter = context_.declare(std::move(name), DType::i32, 1);
  set(context_, counter, integer(start));
  return counter;
}

void RingCursors::take_next(const Ring& ring, const Var& slot, int row) {
  const Cursor& cursor = cursors_.at(ring);
  context_.emit(thread::Let{slot, value_of(cursor.slot)});
  context_.emit(thread::MbarrierWait{barrier_of(context_, ring, row, ref(slot)), value_of(cursor.phase)});
  move_on(ring);
}

void RingCursors::move_on(const Ring& ring) {
  const Cursor& cursor = cursors_.at(ring);
  set(context_, cursor.phase, value_of(cursor.phase) ^ cast(DType::i32, is_last(value_of(cursor.slot), ring)));
  advance(context_, cursor.slot, ring);
}

void RingCursors::load(const RingLoad& load) {
  take_next(load.ring, load.slot, empty);
  const thread::Address barrier = barrier_of(context_, load.ring, full, ref(load.slot));
  int bytes = 0;  // whole boxes count, also where they overhang the tensor
  for (const Copy& copy : load.copies) {
    const int senders = is_multicast(copy, load.ring) ? blocks_sharing(context_, load.ring) : 1;
    bytes += static_cast<int>(product(shape_of(copy.target))) * size_of(copy.pad->dtype) * senders;
  }
  context_.emit(thread::MbarrierArrive{barrier, bytes});
  for (const Copy& copy : load.copies) {
    context_.set_location(copy.where);
    context_.comment("copy " + passes::describe(copy));
    for_each_box(context_, copy.source, copy.target,
                 [&](int map, const std::vector<Expr>& at, const thread::Address& box) {
                   context_.emit(thread::TmaLoad{box, map, at, barrier, copy.read_once, is_multicast(copy, load.ring)});
                 });
  }
}

void RingCursors::wait(const RingWait& wait) { take_next(wait.ring, wait.slot, full); }

void RingCursors::release(const RingRelease& release) {
  const Ring& ring = release.ring;
  const Buffer& oldest = cursors_.at(ring).oldest;
  if (ring->generic_access) context_.emit(thread::Signal::proxy_fence);
  context_.emit(thread::Signal::warp_sync);
  const int blocks = blocks_sharing(context_, ring);
  context_.when(blocks > 1 ? less(context_.lane(), integer(blocks)) : is_zero(context_.lane()), [&] {
    context_.emit(thread::MbarrierArrive{.barrier = barrier_of(context_, ring, empty, value_of(oldest)),
                                         .block = blocks > 1 ? simplify(context_.lane()) : nullptr});
  });
  advance(context_, oldest, ring);
}

void RingCursors::skip(const RingSkip& skip) {
  move_on(skip.ring);
  advance(context_, cursors_.at(skip.ring).oldest, skip.ring);
}

void RingCursors::drain() {
  for (const Ring& ring : context_.schedule().rings) {
    const auto cursor = cursors_.find(ring);
    if (ring->multicast.empty() || cursor == cursors_.end() || cursor->second.oldest) continue;
    context_.comment("wait for the cluster's last releases");
    context_.repeat(
        "last", ring->slots, [&](const Expr&) { take_next(ring, make_index("slot", ring->slots), empty); },
        thread::Unroll::never);
  }
}

}  // namespace tilejit::lower
