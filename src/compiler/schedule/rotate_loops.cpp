#include <algorithm>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/slice.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// A trip in three parts.
struct Trip {
  Block head;  ///< Up to and including the first wgmma.
  Block work;
  Block tail;  ///< The last wgmma, from the wait for its operands on.
};

void append(Block& out, const Block& more) { out.insert(out.end(), more.begin(), more.end()); }

bool meet(const BufferSet& a, const BufferSet& b) {
  return std::ranges::any_of(a, [&](const Buffer& buffer) { return b.contains(buffer); });
}

/// Whether the statement can't start while the product runs.
bool waits_for(const Stmt& stmt, const Gemm& gemm) {
  const Effects effects = effects_of(stmt);
  return !as_wgmma(stmt) && (effects.touched.contains(gemm.c.buffer) || effects.writes.contains(gemm.a.buffer) ||
                             effects.writes.contains(gemm.b.buffer));
}

std::optional<Trip> split(const Block& body) {
  // Other roles count on the order of the work between events.
  if (std::ranges::any_of(body, meets_other_roles)) return std::nullopt;
  const auto is_release = [](const Stmt& stmt) { return stmt.as<ChannelRelease>() != nullptr; };
  const auto first = std::ranges::find_if(body, as_wgmma);
  const auto last = std::find_if_not(body.rbegin(), body.rend(), is_release);
  if (first == body.end() || !as_wgmma(*last) || &*last == &*first) return std::nullopt;

  const auto head_end = std::find_if_not(first + 1, body.end(), is_release);
  auto tail_start = last.base() - 1;
  const auto prepares = [](const Stmt& stmt) {
    const BufferSet touched = effects_of(stmt).touched;
    return !stmt.as<Let>() &&
           std::ranges::all_of(touched, [](const Buffer& buffer) { return buffer->space == Space::shared; });
  };
  while (tail_start > head_end && !is_release(tail_start[-1]) && prepares(tail_start[-1])) --tail_start;
  if (std::none_of(head_end, tail_start, [](const Stmt& stmt) { return stmt.as<Parallel>() != nullptr; }))
    return std::nullopt;
  // A late tail that also stayed in flight into the next trip would hold its slots for two, and starve the producer.
  if (std::none_of(head_end, tail_start, [&](const Stmt& stmt) { return waits_for(stmt, as_wgmma(*last)->gemm); }))
    return std::nullopt;
  return Trip{{body.begin(), head_end}, {head_end, tail_start}, {tail_start, body.end()}};
}

/// The tail with its own copies of the `Let`s that it needs, or nothing if it can't run a trip late.
std::optional<Block> detached_tail(const For& loop, const Trip& trip) {
  Block tail = slice(loop.body, [&](const Stmt& stmt) {
    const bool in_tail =
        std::ranges::any_of(trip.tail, [&](const Stmt& other) { return &other.node() == &stmt.node(); });
    return in_tail ? std::optional(stmt) : std::nullopt;
  });
  const Effects written = effects_of(loop.body);
  for (std::size_t at = 0; at < tail.size(); ++at) {
    const auto* let = tail[at].as<Let>();
    if (!let) continue;
    if (meet(effects_of(tail[at]).reads, written.writes)) return std::nullopt;
    const Let renamed{std::make_shared<const VarNode>(*let->var), let->value};
    const Var original = let->var;
    tail[at] = {renamed, tail[at].where()};
    tail = substitute(tail, original, ref(renamed.var));
  }

  // It must take the slots that it hands back.
  const auto count = [&](auto test) { return std::ranges::count_if(tail, test); };
  const bool owns_slots = std::ranges::none_of(loop.body, [&](const Stmt& stmt) {
    const auto* wait = stmt.as<ChannelWait>();
    if (!wait) return false;
    const bool waits = count([&](const Stmt& own) {
                         return own.as<ChannelWait>() && own.as<ChannelWait>()->channel == wait->channel;
                       }) > 0;
    const bool releases = count([&](const Stmt& own) {
                            return own.as<ChannelRelease>() && own.as<ChannelRelease>()->channel == wait->channel;
                          }) > 0;
    return waits != releases;
  });
  const Effects early = effects_of(trip.head);
  const Effects late = effects_of(tail);
  if (!owns_slots || meet(early.writes, late.touched) || meet(late.writes, early.touched)) return std::nullopt;
  return tail;
}

void rotate(const Stmt& stmt, Block& out) {
  const For& loop = *stmt.as<For>();
  // Peeling a trip at every level of a nest would double the code each time.
  const bool is_innermost =
      !any_stmt(loop.body, [](const Stmt& inner) { return inner.as<For>() && inner.as<For>()->stages > 1; });
  const auto trip = loop.stages > 1 && is_innermost ? split(loop.body) : std::nullopt;
  const auto tail = trip ? detached_tail(loop, *trip) : std::nullopt;
  if (!tail) return out.push_back(stmt);

  Block first = trip->head;
  append(first, trip->work);
  Block steady = trip->head;
  append(steady, substitute(*tail, loop.var, ref(loop.var) - 1));
  append(steady, trip->work);

  const Expr runs = less(loop.start, loop.stop);
  out.emplace_back(If{runs, substitute(first, loop.var, loop.start), {}}, stmt.where());
  const Expr second = minimum(loop.start, integer(Interval{}.max - 1)) + 1;  // an empty loop may start anywhere
  out.emplace_back(For{loop.var, second, loop.stop, loop.stages, std::move(steady)}, stmt.where());
  out.emplace_back(If{runs, substitute(*tail, loop.var, loop.stop - 1), {}}, stmt.where());
}

}  // namespace

Schedule rotate_loops(Schedule schedule) {
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [](const Stmt& stmt, Block& out) {
    if (stmt.as<For>()) return rotate(stmt, out);
    // What the last tail doesn't read can go back to the producer before it.
    auto place = out.end();
    if (const auto* release = stmt.as<ChannelRelease>(); release && !out.empty() && out.back().as<If>()) {
      if (!meet(effects_of(stmt).reads, effects_of(out.back()).touched)) --place;
    }
    out.insert(place, stmt);
  });
  return schedule;
}

}  // namespace tilejit::passes
