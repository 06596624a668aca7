#include <algorithm>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// A warpgroup that held the turn here would keep the others from ever arriving, or would waste it.
bool waits_for_others(const Stmt& stmt) {
  const auto* reduce = stmt.as<FragmentReduce>();
  const auto* store = stmt.as<BulkStore>();
  return stmt.as<Barrier>() || stmt.as<GemmWait>() || stmt.as<ClusterReduce>() || (reduce && reduce->scratch) ||
         (store && store->in_strips);
}

Block with_turns(Block body) {
  const auto first = std::ranges::find_if(body, as_wgmma);
  const auto end = std::find_if(body.rbegin(), body.rend(), as_wgmma).base();
  if (first >= end - 1 || any_stmt({first, end}, waits_for_others)) return body;
  // With a barrier in every trip the warpgroups can't drift apart.
  const bool in_step =
      std::ranges::any_of(body, [](const Stmt& stmt) { return !stmt.as<GemmWait>() && waits_for_others(stmt); });
  if (in_step || std::none_of(end, body.end(), [](const Stmt& stmt) { return stmt.as<Parallel>() != nullptr; }))
    return body;

  const Location where = first->where();
  const auto take_at = first - body.begin();
  body.emplace(end, Turn{.takes = false}, where);
  body.emplace(body.begin() + take_at, Turn{.takes = true}, where);
  return body;
}

/// A team that waited for a slot before the last team had seen its own fill could mistake the phase. It passes the turn
/// as soon as it has no slot left to wait for, with its last products still running.
Stmt with_team_turns(const Stmt& stmt, const For& rounds) {
  If branch = *stmt.as<If>();
  Block& tile = branch.then_body;
  const auto waits = [](const Stmt& outer) {
    return any_stmt({outer}, [](const Stmt& inner) { return inner.as<ChannelWait>() != nullptr; });
  };
  const auto turn_if = [&](const Expr& condition, Turn turn) {
    return Stmt(If{condition, {{turn, stmt.where()}}, {}}, stmt.where());
  };
  tile.insert(std::find_if(tile.rbegin(), tile.rend(), waits).base(),
              turn_if(less(ref(rounds.var) + 1, rounds.stop), Turn{.takes = false}));
  tile.insert(std::ranges::find_if(tile, waits), turn_if(less(integer(0), ref(rounds.var)), Turn{.takes = true}));
  return {std::move(branch), stmt.where()};
}

}  // namespace

Schedule take_turns(Schedule schedule) {
  if (schedule.team) {
    schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
      const auto* rounds = stmt.as<For>();
      if (!rounds || rounds->var != schedule.round) return out.push_back(stmt);
      out.push_back(map_blocks(stmt, [&](const Block& body) { return Block{with_team_turns(body.front(), *rounds)}; }));
    });
    return schedule;
  }
  if (!schedule.crew.role.empty()) return schedule;  // roles and events have the barriers
  // Two warpgroups fall into turns by themselves, and are slower for being told to.
  if (schedule.kernel.threads < 3 * layout::warpgroup_size) return schedule;
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [](const Stmt& stmt, Block& out) {
    out.push_back(stmt.as<For>() && !stmt.as<For>()->body.empty() ? map_blocks(stmt, with_turns) : stmt);
  });
  return schedule;
}

}  // namespace tilejit::passes
