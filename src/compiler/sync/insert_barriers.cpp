#include <algorithm>
#include <span>
#include <utility>

#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/sync/hazards.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

template <class T>
bool add_new(std::vector<T>& items, const std::vector<T>& more) {
  const std::size_t before = items.size();
  for (const T& item : more) {
    if (std::ranges::find(items, item) == items.end()) items.push_back(item);
  }
  return items.size() > before;
}

/// What may have happened, on some path to here, that other threads can't rely on yet.
struct Pending {
  std::vector<Touch> touches;
  std::vector<Buffer> unfenced;  ///< Tiles written since the last proxy fence.

  /// Returns whether that added anything.
  bool join(const Pending& other) {
    const bool more_touches = add_new(touches, other.touches);
    return add_new(unfenced, other.unfenced) || more_touches;
  }

  void record(Touch touch) {
    // Each span that is kept is compared with all later ones, so a long run of loops would take quadratic time.
    constexpr int most_touches_of_buffer = 32;
    if (std::ranges::count(touches, touch.buffer, &Touch::buffer) >= most_touches_of_buffer) touch.spans.clear();
    add_new(touches, {touch});
    if (touch.write && touch.buffer->space == Space::shared) add_new(unfenced, {touch.buffer});
  }

  /// Spans mean nothing once their variables have other values, unless those have only counted up.
  void pass_bindings(const Stmt& stmt) {
    for (const Var& var : vars_bound_by(stmt)) {
      for (Touch& touch : touches) {
        const auto stays_true = [&](IndexSpan& span) {
          return !span.uses(var) || (stmt.as<For>() && span.step_back(var));
        };
        if (!std::all_of(touch.spans.begin(), touch.spans.end(), stays_true)) touch.spans.clear();
      }
    }
  }

  /// The slot comes back only after every warp has let go of it.
  void hand_over(const std::vector<Buffer>& tiles) {
    const auto is_in_slot = [&](const Buffer& buffer) { return std::ranges::count(tiles, buffer) > 0; };
    std::erase_if(touches, [&](const Touch& touch) { return is_in_slot(touch.buffer); });
    std::erase_if(unfenced, is_in_slot);
  }

  void pass_copy_wait() {
    for (Touch& touch : touches) touch.in_flight = false;
  }

  void pass_barrier(bool proxy_fence) {
    if (proxy_fence) unfenced.clear();
    for (const Touch& touch : std::exchange(touches, {})) {
      if (touch.in_flight) record(touch);
    }
  }
};

class BarrierInserter {
 public:
  explicit BarrierInserter(const Schedule& schedule) : schedule_(schedule) {}

  Block visit(const Block& block, Pending& pending) {
    Block out;
    for (auto next = block.begin(); next != block.end();) {
      const Stmt& stmt = *next++;
      visit_statement(stmt, pending, out);
      if (as_wgmma(stmt)) hoist_barrier({next, std::find_if(next, block.end(), nests_loops_or_gemms)}, pending, out);
    }
    return out;
  }

 private:
  using Run = std::span<const Stmt>;

  static bool nests_loops_or_gemms(const Stmt& stmt) {
    return !as_wgmma(stmt) && any_stmt({stmt}, [](const Stmt& inner) { return inner.as<For>() || as_wgmma(inner); });
  }

  void visit_statement(const Stmt& stmt, Pending& pending, Block& out) {
    if (stmt.as<For>()) {
      visit_loop(stmt, pending, out);
    } else if (const auto* branch = stmt.as<If>()) {
      Pending otherwise = pending;
      If result{branch->condition, visit(branch->then_body, pending), visit(branch->else_body, otherwise)};
      pending.join(otherwise);
      out.emplace_back(std::move(result), stmt.where());
    } else if (stmt.as<ChannelCommit>() || publishes_all(stmt)) {
      visit_publication(stmt, pending, out);
    } else {
      visit_operation(stmt, pending, out);
    }
  }

  Block barriers_for(Run run, Pending pending) {
    Block out;
    for (const Stmt& stmt : run) visit_statement(stmt, pending, out);
    std::erase_if(out, [](const Stmt& stmt) { return !stmt.as<Barrier>(); });
    return out;
  }

  /// Right after a wgmma is issued, a barrier stalls the warps while the tensor cores work. So the next one moves up to
  /// there, if it does the same job.
  void hoist_barrier(Run ahead, Pending& pending, Block& out) {
    const Block next = barriers_for({ahead.begin(), std::ranges::find_if(ahead, as_wgmma)}, pending);
    if (next.empty() || !next.front().as<Barrier>()->guards) return;
    Pending after = pending;
    after.pass_barrier(next.front().as<Barrier>()->proxy_fence);
    if (barriers_for(ahead, after).size() >= barriers_for(ahead, pending).size()) return;
    out.push_back(next.front());
    pending = std::move(after);
  }

  /// Emits what `touches` must wait for.
  void synchronise(const std::vector<Touch>& touches, const Location& where, Pending& pending, Block& out) const {
    Buffer contested;
    bool copy_wait = false;
    BufferSet unfenced;
    for (const Touch& touch : touches) {
      for (const Touch& earlier : pending.touches) {
        if (!conflict(earlier, touch, schedule_)) continue;
        contested = touch.buffer;
        copy_wait |= earlier.in_flight;
      }
      if (touch.async_proxy && std::ranges::count(pending.unfenced, touch.buffer) > 0) unfenced.insert(touch.buffer);
    }
    if (!contested && (unfenced.empty() || fence_at_last_barrier(unfenced, pending, out))) return;
    if (copy_wait) {
      out.emplace_back(AsyncCopyWait{}, where);
      pending.pass_copy_wait();
    }
    out.emplace_back(Barrier{!unfenced.empty(), unfenced.empty() ? contested : *(unfenced.end() - 1)}, where);
    pending.pass_barrier(!unfenced.empty());
  }

  /// Tiles that were written before the block's last barrier need only a fence there. Returns whether these were.
  static bool fence_at_last_barrier(const BufferSet& tiles, Pending& pending, Block& out) {
    const auto is_needed = [&](const Buffer& tile) { return tiles.contains(tile); };
    const auto last = std::find_if(out.rbegin(), out.rend(), [&](const Stmt& stmt) {
      const auto lands_writes = [](const Stmt& inner) { return inner.as<AsyncCopyWait>() || inner.as<ChannelWait>(); };
      return stmt.as<Barrier>() || any_stmt({stmt}, lands_writes) ||
             std::ranges::any_of(effects_of(stmt).writes, is_needed);
    });
    if (last == out.rend() || !last->as<Barrier>()) return false;
    Barrier fenced = *last->as<Barrier>();
    fenced.proxy_fence = true;
    *last = {std::move(fenced), last->where()};
    std::erase_if(pending.unfenced, is_needed);
    return true;
  }

  /// Each thread publishes its own work, so the role needn't meet first.
  void visit_publication(const Stmt& stmt, Pending& pending, Block& out) const {
    const Channel channel = channel_of(stmt);
    const bool is_ring = channel && channel->kind == ChannelKind::ring;
    const auto is_published = [&](const Buffer& buffer) {
      return is_ring ? std::ranges::count(channel->tiles, buffer) > 0 : schedule_.block.exchanged.contains(buffer);
    };
    if (std::ranges::any_of(pending.touches,
                            [&](const Touch& touch) { return touch.in_flight && is_published(touch.buffer); })) {
      out.emplace_back(AsyncCopyWait{}, stmt.where());
      pending.pass_copy_wait();
    }
    const bool proxy_fence = schedule_.target.has(Feature::tma) && std::ranges::any_of(pending.unfenced, is_published);
    if (channel) {
      out.emplace_back(ChannelCommit{channel, proxy_fence}, stmt.where());
      pending.hand_over(channel->tiles);
    } else {
      out.emplace_back(Barrier{.proxy_fence = proxy_fence, .roles_threads = stmt.as<Barrier>()->roles_threads},
                       stmt.where());
      pending.pass_barrier(proxy_fence);
    }
  }

  void visit_operation(const Stmt& stmt, Pending& pending, Block& out) const {
    std::vector<Touch> touches = touches_of(stmt);
    // The block meets before a release and after an acquire; see `lower_role`.
    const Ordering order = hand_overs_in({stmt});
    if (order.releases) {
      if (std::ranges::any_of(pending.touches, &Touch::in_flight)) out.emplace_back(AsyncCopyWait{}, stmt.where());
      pending.pass_copy_wait();
      pending.pass_barrier(false);
    }
    if (!stmt.as<GemmWait>()) synchronise(touches, stmt.where(), pending, out);
    out.push_back(stmt);
    pending.pass_bindings(stmt);
    if (const auto* barrier = stmt.as<Barrier>()) pending.pass_barrier(barrier->proxy_fence);
    if (const Channel channel = channel_of(stmt); channel && channel->written_by_role) {
      if (stmt.as<ChannelWait>() && !channel->barriers) pending.pass_barrier(false);
      if (stmt.as<ChannelRelease>()) pending.hand_over(channel->tiles);
    }
    if (const auto* reduce = stmt.as<FragmentReduce>(); reduce && reduce->scratch) {
      pending.pass_barrier(false);
      touches = {{.buffer = reduce->scratch}};
    }
    if (const auto* store = stmt.as<BulkStore>(); store && (store->lingers || !store->repeats)) {
      std::erase_if(touches,
                    [&](const Touch& touch) { return touch.buffer == store->copy.target.buffer; });  // its last use
    }
    if (stmt.as<Claim>()) return;  // it leaves nothing to wait for
    for (const Touch& touch : touches) pending.record(touch);
    if (order.acquires) pending.pass_barrier(false);
  }

  void visit_loop(const Stmt& stmt, Pending& pending, Block& out) {
    For loop = *stmt.as<For>();
    // Settling earlier work here costs one barrier; leaving it to the body would cost one in every iteration.
    std::vector<Touch> inside;
    for_each_operation(loop.body, [&](const Stmt& nested) {
      std::vector<Touch> touches = touches_of(nested);
      for (Touch& touch : touches) touch.spans.clear();
      add_new(inside, touches);
    });
    synchronise(inside, stmt.where(), pending, out);

    // Starting from the last visit's fixed point keeps nested loops from costing exponential time.
    Pending& settled = fixed_points_[stmt.as<For>()];
    pending.join(settled);
    for (bool grew = true; grew;) {
      Pending after = pending;
      after.pass_bindings(stmt);
      loop.body = visit(stmt.as<For>()->body, after);
      grew = pending.join(after);
    }
    settled = pending;
    out.emplace_back(std::move(loop), stmt.where());
  }

  const Schedule& schedule_;
  std::map<const For*, Pending> fixed_points_;
};

}  // namespace

Schedule insert_barriers(Schedule schedule) {
  Pending pending;
  Block& body = schedule.kernel.body;
  body = BarrierInserter(schedule).visit(body, pending);
  if (std::ranges::any_of(pending.touches, &Touch::in_flight))
    body.emplace_back(AsyncCopyWait{}, schedule.kernel.where);
  return schedule;
}

}  // namespace tilejit::passes
