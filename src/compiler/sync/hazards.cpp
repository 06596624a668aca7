#include "compiler/sync/hazards.hpp"

#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

std::vector<Touch> touches_of_elements(const Stmt& stmt) {
  const auto* loop = stmt.as<Parallel>();
  const std::vector<Var> inner = vars_bound_in({stmt});
  std::vector<Touch> touches;
  for (const ElementAccess& access : element_accesses({stmt})) {
    if (!is_memory(access.buffer)) continue;
    Touch touch{.buffer = access.buffer, .write = access.write};
    if (access.atomic && !access.atomic->previous && access.atomic->op != Op::exchange)
      touch.commutes_as = access.atomic->op;
    if (loop && !access.atomic) touch.spans = spans_of(access, inner);
    if (!loop) {
      touch.by_first_thread = runs_in_one_thread(stmt);
    } else if (access.buffer->space == Space::shared && layout::replica_count(loop->layout.value()) == 1 &&
               is_one_to_one(access, *loop)) {
      touch.owners = layout::project(loop->layout.value(), plain_dims(access, *loop).value());
    }
    touches.push_back(std::move(touch));
  }
  return touches;
}

}  // namespace

std::vector<Touch> touches_of(const Stmt& stmt) {
  if (stmt.as<Parallel>() || stmt.as<Let>() || stmt.as<Store>() || stmt.as<Atomic>() || stmt.as<Print>()) {
    return touches_of_elements(stmt);
  }
  // A channel orders its own TMA loads, whose tensors nothing writes.
  if (channel_of(stmt) || stmt.as<BulkLoad>()) return {};
  if (const auto* async = stmt.as<AsyncCopy>()) {
    std::vector<Touch> touches = touches_of_elements(stmt);  // a gather's indices
    touches.push_back({.buffer = async->copy.source.buffer, .in_flight = !async->is_prefetched});
    if (!async->is_prefetched)
      touches.push_back({.buffer = async->copy.target.buffer, .write = true, .in_flight = true});
    return touches;
  }
  const bool reads_async = stmt.as<BulkStore>() || as_wgmma(stmt);
  const Effects effects = effects_of(stmt);
  std::vector<Touch> touches;
  for (const Buffer& buffer : effects.touched) {
    const auto* store = stmt.as<BulkStore>();
    if (!is_memory(buffer) || (store && store->lingers && buffer == store->scratch)) continue;
    const bool write = effects.writes.contains(buffer);
    touches.push_back({.buffer = buffer, .write = write, .async_proxy = reads_async && !write});
    if (store && store->copy.adds && buffer == store->copy.target.buffer) touches.back().commutes_as = Op::add;
  }
  return touches;
}

bool overlap(const Buffer& a, const Buffer& b, const Schedule& schedule) {
  if (a->space != Space::shared || b->space != Space::shared) return a == b;
  const auto begin = [&](const Buffer& tile) { return schedule.shared_offsets.at(tile); };
  const auto end = [&](const Buffer& tile) { return begin(tile) + schedule.shared_layouts.at(tile).bytes(); };
  return begin(a) < end(b) && begin(b) < end(a);
}

bool conflict(const Touch& earlier, const Touch& later, const Schedule& schedule) {
  if (!(earlier.write || later.write) || !overlap(earlier.buffer, later.buffer, schedule)) return false;
  if (earlier.by_first_thread && later.by_first_thread) return false;
  const bool same_owners = earlier.owners && earlier.owners == later.owners;
  const bool commute = earlier.commutes_as && earlier.commutes_as == later.commutes_as;
  return !(earlier.buffer == later.buffer && (same_owners || commute || are_apart(earlier.spans, later.spans)));
}

}  // namespace tilejit::passes
