#include "compiler/analysis/slice.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

Obstacle obstacle_to_teams(const Schedule& schedule) {
  if (schedule.channels.empty())
    return {"no copy is prefetched by TMA", "load the tiles in a Pipelined loop that TMA can serve"};
  if (any_stmt(schedule.kernel.body, [](const Stmt& stmt) { return stmt.as<ClusterReduce>() != nullptr; }))
    return {"the kernel reduces across its cluster", "keep each reduction to its block"};
  return {};
}

/// Whatever leads to a ring's slots is the producer's work too, so any team can compute it.
Block skip_slots(const Block& tile) {
  return slice(tile, [](const Stmt& stmt) {
    const auto* wait = stmt.as<ChannelWait>();
    return wait ? std::optional(Stmt(ChannelSkip{wait->channel}, stmt.where())) : std::nullopt;
  });
}

}  // namespace

Schedule split_teams(Schedule schedule) {
  Kernel& kernel = schedule.kernel;
  if (kernel.teams == 1) return schedule;
  if (const Obstacle obstacle = obstacle_to_teams(schedule)) {
    schedule.remarks.push_back(
        {Remark::Kind::pipeline, kernel.where, "a block has one team: " + obstacle.reason, obstacle.remedy});
    kernel.teams = 1;
    schedule.block.threads = schedule.block.consumer_threads = kernel.threads;
    return schedule;
  }
  schedule.team = make_index("team", kernel.teams);
  const Expr is_own = equal(ref(schedule.round) % kernel.teams, ref(schedule.team));
  kernel.body.back() = map_blocks(kernel.body.back(), [&](const Block& tile) {
    return Block{{If{is_own, tile, skip_slots(tile)}, kernel.where}};
  });
  return schedule;
}

}  // namespace tilejit::passes
