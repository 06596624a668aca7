#include "compiler/schedule/role_loads.hpp"

#include <span>

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/tma.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/schedule/slots.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

bool accesses_tile(const Stmt& stmt, const Buffer& tile) {
  return !channel_of(stmt) && effects_of(stmt).touched.contains(tile);
}

/// The statements whose copies the commit at the end of `block` may publish.
std::span<const Stmt> run_up_to_commit(std::span<const Stmt> block) {
  const Channel channel = channel_of(block.back());
  const auto start = std::find_if(block.rbegin() + 1, block.rend(), [&](const Stmt& stmt) {
    return channel->kind == ChannelKind::event ? meets_other_roles(stmt) : channel_of(stmt) == channel;
  });
  return {start.base(), block.end() - 1};
}

/// Whether `event` is the last one waited for wherever the block touches the tile. `is_last` says so for its start.
bool touches_only_after(const Channel& event, const Buffer& tile, const Block& block, bool is_last) {
  const auto waits_for_another = [&](const Stmt& stmt) {
    if (const auto* atomic = stmt.as<Atomic>()) return atomic->order.acquires;
    return stmt.as<ChannelWait>() && channel_of(stmt) != event && channel_of(stmt)->kind == ChannelKind::event;
  };
  bool holds = true;
  for (const Stmt& stmt : block) {
    if (any_stmt({stmt}, waits_for_another)) is_last = false;
    if (channel_of(stmt) == event) is_last = true;
    if (stmt.as<For>() || stmt.as<If>()) {
      for_each_operand(stmt, [&](const Block& nested) { holds &= touches_only_after(event, tile, nested, is_last); });
    } else {
      holds &= is_last || !accesses_tile(stmt, tile);
    }
  }
  return holds;
}

class RoleLoadPlanner {
 public:
  explicit RoleLoadPlanner(std::vector<Schedule>& roles) : roles_(roles) {}

  RoleLoads plan() {
    for (Schedule& role : roles_) plan(role);
    for (Schedule& role : roles_) role.block.roles_own_maps = count_of(maps_);
    return std::move(loads_);
  }

 private:
  /// The copies into one tile that one channel's commits would publish.
  struct Candidates {
    Channel channel;
    std::vector<const AsyncCopy*> copies;
    Obstacle obstacle;
  };

  void plan(Schedule& role) {
    for (const Buffer& tile : role.block.exchanged) {
      if (tile->space != Space::shared) continue;
      std::vector<Candidates> found;
      find_candidates(role.kernel.body, tile, found);
      for (Candidates& candidates : found) {
        if (!candidates.obstacle) candidates.obstacle = obstacle_to_loads(candidates, role);
        if (!candidates.obstacle && candidates.channel->kind == ChannelKind::event)
          candidates.obstacle = obstacle_to_event(candidates, role);
        if (!candidates.obstacle) candidates.obstacle = take_maps(candidates);
        if (candidates.obstacle) continue;
        for (const AsyncCopy* async : candidates.copies) loads_[async] = candidates.channel;
      }
      remark_on_the_rest(role, tile, found);
    }
  }

  /// One entry for each commit of the tile's ring, or for each event.
  void find_candidates(const Block& block, const Buffer& tile, std::vector<Candidates>& found) const {
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      for_each_operand(*stmt, [&](const Block& nested) { find_candidates(nested, tile, found); });
      if (!stmt->as<ChannelCommit>()) continue;
      const Channel channel = channel_of(*stmt);
      const bool is_event = channel->kind == ChannelKind::event;
      if (!is_event && std::ranges::count(channel->tiles, tile) == 0) continue;
      const Candidates run = candidates_in(run_up_to_commit({block.begin(), stmt + 1}), tile, channel);
      if (run.copies.empty() || (is_event && is_in_ring(tile))) continue;
      const auto same = is_event ? std::ranges::find(found, channel, &Candidates::channel) : found.end();
      if (same == found.end()) {
        found.push_back(run);
      } else {
        same->copies.insert(same->copies.end(), run.copies.begin(), run.copies.end());
        if (run.obstacle) same->obstacle = run.obstacle;
      }
    }
  }

  bool is_in_ring(const Buffer& tile) const {
    return std::ranges::any_of(roles_, [&](const Schedule& role) {
      return any_stmt(role.kernel.body, [&](const Stmt& stmt) {
        return channel_of(stmt) && std::ranges::count(channel_of(stmt)->tiles, tile) > 0;
      });
    });
  }

  static Candidates candidates_in(std::span<const Stmt> run, const Buffer& tile, const Channel& channel) {
    Candidates candidates{channel};
    for (const Stmt& stmt : run) {
      if (!accesses_tile(stmt, tile)) continue;
      const auto* async = stmt.as<AsyncCopy>();
      const auto is_disjoint = [&](const AsyncCopy* other) {
        return are_disjoint_parts(async->copy.target, other->copy.target);
      };
      if (!async || !std::ranges::all_of(candidates.copies, is_disjoint)) {
        candidates.obstacle = {"the role touches the tile again before it hands it over",
                               "fill the tile only by copies from tensors, into disjoint parts at constant offsets"};
      }
      if (async) candidates.copies.push_back(async);
    }
    return candidates;
  }

  static Obstacle obstacle_to_loads(const Candidates& candidates, const Schedule& role) {
    const BufferSet written = effects_of(role.kernel.body).writes;
    for (const AsyncCopy* async : candidates.copies) {
      const Copy& copy = async->copy;
      if (!async->is_gather()) {
        if (Obstacle obstacle = tma_obstacle(copy, copy.source, role)) return obstacle;
        if (Obstacle obstacle = tma_obstacle(copy.target, role)) return obstacle;
      } else if (candidates.channel->kind == ChannelKind::event) {
        return {"an event publishes it", "hand the tile over in a Channel"};
      }
      if (written.contains(copy.source.buffer) || role.block.exchanged.contains(copy.source.buffer))
        return {"the kernel writes " + copy.source.buffer->name, "copy from a tensor that the kernel only reads"};
      if (has_valid(copy.source))
        return {"its source has a valid count", "copy the whole region, and mask the values where they are used"};
      if (!is_true(simplify(in_bounds(copy.target))))
        return {"its target may leave the tile", "compute its position from loop indices, or clamp it"};
    }
    return {};
  }

  Obstacle obstacle_to_event(const Candidates& candidates, const Schedule& writer) const {
    const Buffer& tile = candidates.copies.front()->copy.target.buffer;
    const Channel& event = candidates.channel;
    bool is_sure = true;
    for_each_operation(writer.kernel.body, [&](const Stmt& stmt) {
      is_sure &= !accesses_tile(stmt, tile) || std::ranges::count(candidates.copies, stmt.as<AsyncCopy>()) > 0;
    });
    for (const Schedule& role : roles_)
      is_sure &= &role == &writer || touches_only_after(event, tile, role.kernel.body, false);
    if (is_sure) return {};
    return {fmt::format("the tile may be touched without a wait for {} since the copy", event->name),
            "hand the tile over in a Channel"};
  }

  Obstacle take_maps(const Candidates& candidates) {
    std::vector<const Copy*> maps = maps_;
    for (const AsyncCopy* async : candidates.copies) {
      const auto serves = [&](const Copy* other) {
        return load_alike(async->copy, *other) && async->copy.target.buffer == other->target.buffer;
      };
      if (!async->is_gather() && std::ranges::none_of(maps, serves)) maps.push_back(&async->copy);
    }
    if (count_of(maps) > max_tensor_maps / 2) return too_many_maps();
    maps_ = std::move(maps);
    return {};
  }

  void remark_on_the_rest(Schedule& role, const Buffer& tile, const std::vector<Candidates>& found) const {
    for_each_operation(role.kernel.body, [&](const Stmt& stmt) {
      const auto* async = stmt.as<AsyncCopy>();
      if (!async || async->copy.target.buffer != tile || loads_.contains(async)) return;
      Obstacle obstacle{"no commit or set follows it directly",
                        "copy under the same loops and branches as the commit or the set, with no wait between"};
      for (const Candidates& candidates : found) {
        if (std::ranges::count(candidates.copies, async) > 0) obstacle = candidates.obstacle;
      }
      role.remarks.push_back(
          {Remark::Kind::pipeline, stmt.where(),
           fmt::format("the copy from {} {}: {}", describe(async->copy),
                       async->is_gather() ? "must land before the role goes on" : "uses cp.async, not TMA",
                       obstacle.reason),
           obstacle.remedy});
    });
  }

  std::vector<Schedule>& roles_;
  RoleLoads loads_;
  std::vector<const Copy*> maps_;  ///< A load for each tensor map.
};

}  // namespace

RoleLoads plan_role_loads(std::vector<Schedule>& roles) {
  return roles.front().target.has(Feature::tma) ? RoleLoadPlanner(roles).plan() : RoleLoads();
}

}  // namespace tilejit::passes
