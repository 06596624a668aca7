#include <deque>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// A product that has been issued and not waited for.
struct InFlight {
  const TensorGemm* product;
  Location where;
  Block releases;        ///< Ring slots to hand back once it is done.
  bool carried = false;  ///< It was issued by the trip before, if there was one.

  bool reads(const Buffer& buffer) const {
    return buffer == product->gemm.a.buffer || buffer == product->gemm.b.buffer;
  }
  bool uses(const Buffer& buffer) const { return reads(buffer) || buffer == product->gemm.c.buffer; }

  bool holds(const Channel& channel) const {
    return std::ranges::any_of(channel->tiles, [&](const Buffer& tile) { return reads(tile); });
  }

  bool blocks(const Stmt& stmt, const Effects& effects) const {
    if (publishes_all(stmt)) return true;
    const Gemm& gemm = product->gemm;
    // wgmmas of one shape may follow each other on one accumulator.
    const TensorGemm* next = as_wgmma(stmt);
    const bool chains = next && next->gemm.c.buffer == gemm.c.buffer && next->wgmma_width == product->wgmma_width &&
                        next->gemm.a.buffer->dtype == gemm.a.buffer->dtype && !next->gemm.promotes;
    return (!chains && effects.touched.contains(gemm.c.buffer)) || effects.writes.contains(gemm.a.buffer) ||
           effects.writes.contains(gemm.b.buffer) ||
           (!next && gemm.a.buffer->space == Space::fragment && effects.touched.contains(gemm.a.buffer));
  }
};

using Queue = std::deque<InFlight>;

/// Waits for the oldest `count` products.
void retire(Queue& queue, int count, Block& out) {
  if (count == 0) return;
  const Queue done(queue.begin(), queue.begin() + count);
  queue.erase(queue.begin(), queue.begin() + count);
  BufferSet freed;
  for (const InFlight& flight : done) {
    const Gemm& gemm = flight.product->gemm;
    for (const Buffer& buffer : {gemm.a.buffer, gemm.b.buffer, gemm.c.buffer}) {
      if (std::ranges::none_of(queue, [&](const InFlight& later) { return later.uses(buffer); })) freed.insert(buffer);
    }
  }
  out.emplace_back(GemmWait{count_of(queue), {freed.begin(), freed.end()}}, done.back().where);
  for (const InFlight& flight : done) out.insert(out.end(), flight.releases.begin(), flight.releases.end());
}

/// How many products there are up to the last one that passes the test.
template <class Test>
int count_through_last(const Queue& queue, const Test& test) {
  return static_cast<int>(queue.rend() - std::find_if(queue.rbegin(), queue.rend(), test));
}

bool waits_for_producer(const Stmt& stmt) { return stmt.as<ChannelWait>() && !channel_of(stmt)->written_by_role; }

/// A loop or branch that no product stays in flight across.
bool is_boundary(const Stmt& stmt) {
  return (stmt.as<For>() || stmt.as<If>()) &&
         any_stmt({stmt}, [](const Stmt& inner) { return as_wgmma(inner) || waits_for_producer(inner); });
}

/// Nested blocks have their waits already.
void sink(const Block& block, Queue& queue, Block& out) {
  for (const Stmt& stmt : block) {
    if (is_boundary(stmt)) {
      retire(queue, count_of(queue), out);
      out.push_back(stmt);
      continue;
    }
    if (const auto* release = stmt.as<ChannelRelease>()) {
      const int holder =
          count_through_last(queue, [&](const InFlight& flight) { return flight.holds(release->channel); });
      const bool waits_here = release->channel->written_by_role;
      if (waits_here) retire(queue, holder, out);
      (holder > 0 && !waits_here ? queue[holder - 1].releases : out).push_back(stmt);
      continue;
    }
    if (!queue.empty()) {
      const Effects effects = effects_of(stmt);
      retire(queue, count_through_last(queue, [&](const InFlight& flight) { return flight.blocks(stmt, effects); }),
             out);
    }
    out.push_back(stmt);
    if (const TensorGemm* product = as_wgmma(stmt)) {
      // The tensor cores have new work, so the last trip's slots can go back to the producer.
      queue.push_back({product, stmt.where()});
      // One that promotes has waited for all of them by now.
      const auto is_due = [&](const InFlight& flight) { return flight.carried || product->gemm.promotes; };
      retire(queue, count_through_last(queue, is_due), out);
    }
  }
}

Block sink_to_end(const Block& block) {
  Queue queue;
  Block out;
  sink(block, queue, out);
  retire(queue, count_of(queue), out);
  return out;
}

Queue with_releases_if(Queue queue, const Expr& condition) {
  for (InFlight& flight : queue) {
    if (!flight.releases.empty() && !is_true(condition))
      flight.releases = {{If{condition, flight.releases, {}}, flight.where}};
    flight.carried = true;
  }
  return queue;
}

void sink_loop(const Stmt& stmt, Block& out) {
  const For& original = *stmt.as<For>();
  For loop = original;
  loop.body.clear();
  Queue left;
  sink(original.body, left, loop.body);

  const Effects trip = effects_of(original.body);
  const bool can_carry = std::ranges::none_of(trip.writes, [&](const Buffer& buffer) {
    return std::ranges::any_of(left, [&](const InFlight& flight) { return flight.reads(buffer); });
  });
  // The producer can't get past a ring of one slot until that slot comes back.
  const bool stalls_producer = any_stmt(
      original.body, [](const Stmt& inner) { return waits_for_producer(inner) && channel_of(inner)->slots == 1; });
  if (!can_carry || stalls_producer) retire(left, count_of(left), loop.body);
  if (!left.empty()) {
    // Waiting for products that were never issued does no harm, so the first trip differs only in its releases.
    Queue queue = with_releases_if(left, less(loop.start, ref(loop.var)));
    loop.body.clear();
    sink(original.body, queue, loop.body);
  }
  out.emplace_back(std::move(loop), stmt.where());
  left = with_releases_if(left, less(original.start, original.stop));
  retire(left, count_of(left), out);
}

}  // namespace

Schedule sink_gemm_waits(Schedule schedule) {
  schedule.kernel.body = sink_to_end(expand_stmts(schedule.kernel.body, [](const Stmt& stmt, Block& out) {
    if (!is_boundary(stmt)) return out.push_back(stmt);
    stmt.as<For>() ? sink_loop(stmt, out) : out.push_back(map_blocks(stmt, sink_to_end));
  }));
  return schedule;
}

}  // namespace tilejit::passes
