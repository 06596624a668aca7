#include "compiler/schedule/multicast.hpp"

#include "base/math.hpp"
#include "compiler/analysis/tma.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// Narrows the region to this block's part of its dimension `dim`, if that divides evenly.
bool narrow(Region& region, int dim, const Schedule& schedule) {
  const int blocks = schedule.kernel.cluster;
  for (Axis& axis : region.axes) {
    if (!axis.kept || dim-- != 0) continue;
    if (axis.size % blocks != 0) return false;
    axis.size /= blocks;
    axis.start = axis.start + ref(schedule.block_index) % blocks * axis.size;
    return true;
  }
  return false;
}

std::vector<Copy> shares_along(int dim, const Fill& fill, const Schedule& schedule) {
  std::vector<Copy> shares;
  for (const AsyncCopy* async : fill.copies) {
    Copy& share = shares.emplace_back(async->copy);
    if (!narrow(share.source, dim, schedule) || !narrow(share.target, dim, schedule) ||
        tma_obstacle(share, share.source, schedule) || tma_obstacle(share.target, schedule)) {
      return {};
    }
  }
  return shares;
}

int box_size(const Copy& copy, const Schedule& schedule) {
  const Box box = box_for(copy.target, schedule.shared_layouts.at(copy.target.buffer));
  return box.rows * box.columns;
}

bool reduces_across_cluster(const Stmt& stmt) { return stmt.as<ClusterReduce>() != nullptr; }

}  // namespace

bool is_common_to_cluster(const Fill& fill, const Schedule& schedule) {
  const int blocks = schedule.kernel.cluster;
  const Var rank = make_index("rank", blocks);
  const Expr index = ref(make_index("cluster", Interval{}.max / blocks)) * blocks + ref(rank);
  const Block way = map_all_exprs(fill.slice_of(schedule.kernel.body), [&](const Expr& expr) {
    return simplify(substitute(expr, schedule.kernel.block_indices.front(), index));
  });
  return !uses(way, rank);
}

Obstacle multicast_obstacle(const Schedule& schedule) {
  if (!schedule.target.has(Feature::multicast))
    return {schedule.target.name + " has no multicast", "compile for sm_90a or sm_100a"};
  if (!schedule.group.role.empty()) return {"the kernel has roles", "write it without roles"};
  // Blocks that reached it at different points of their rings would wait for each other.
  const bool may_differ = any_stmt(schedule.kernel.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    return (stmt.as<If>() || (loop && loop->var != schedule.round)) && any_stmt({stmt}, reduces_across_cluster);
  });
  if (may_differ) return {"the cluster reduces within a loop or a branch", "reduce outside them"};
  return {};
}

std::vector<Copy> multicast_shares(const Fill& fill, const Schedule& schedule) {
  std::vector<Copy> best;
  for (int dim = 0; dim < count_of(shape_of(fill.copies.front()->copy.target)); ++dim) {
    std::vector<Copy> shares = shares_along(dim, fill, schedule);
    if (!shares.empty() && (best.empty() || box_size(shares.front(), schedule) > box_size(best.front(), schedule)))
      best = std::move(shares);
  }
  return best;
}

}  // namespace tilejit::passes
