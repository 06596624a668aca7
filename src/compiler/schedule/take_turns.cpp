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

StmtNode take(const Channel& turn) { return ChannelWait{turn}; }
StmtNode pass(const Channel& turn) { return ChannelCommit{turn}; }

Block with_turns(Block body, const Channel& turn) {
  const auto is_let = [](const Stmt& stmt) { return stmt.as<Let>() || is_expectation(stmt); };
  if (!body.empty() && body.back().as<If>() && std::all_of(body.begin(), body.end() - 1, is_let)) {
    body.back() = map_blocks(body.back(), [&](const Block& guarded) { return with_turns(guarded, turn); });
    return body;
  }
  const auto first = std::ranges::find_if(body, as_wgmma);
  const auto end = std::find_if(body.rbegin(), body.rend(), as_wgmma).base();
  if (end - first < 2 || any_stmt({first, end}, waits_for_others)) return body;
  // With a barrier in every iteration the warpgroups can't drift apart.
  const bool in_step =
      std::ranges::any_of(body, [](const Stmt& stmt) { return !stmt.as<GemmWait>() && waits_for_others(stmt); });
  if (in_step || std::none_of(end, body.end(), [](const Stmt& stmt) { return stmt.as<Parallel>() != nullptr; }))
    return body;

  const Location where = first->where();
  const auto take_at = first - body.begin();
  body.emplace(end, pass(turn), where);
  body.emplace(body.begin() + take_at, take(turn), where);
  return body;
}

/// A team that waited for a slot before the last team had seen its own fill could mistake the phase. It passes the turn
/// as soon as it has no slot left to wait for, with its last products still running.
Stmt with_team_turns(const Stmt& stmt, const For& rounds, const Channel& turn) {
  If branch = *stmt.as<If>();
  Block& tile = branch.then_body;
  const auto waits = [](const Stmt& outer) {
    return any_stmt({outer}, [](const Stmt& inner) { return inner.as<ChannelWait>() != nullptr; });
  };
  const auto turn_if = [&](const Expr& condition, const StmtNode& step) {
    return Stmt(If{condition, {{step, stmt.where()}}, {}}, stmt.where());
  };
  tile.insert(std::find_if(tile.rbegin(), tile.rend(), waits).base(),
              turn_if(less(ref(rounds.var) + 1, rounds.stop), pass(turn)));
  tile.insert(std::ranges::find_if(tile, waits), turn_if(less(integer(0), ref(rounds.var)), take(turn)));
  return {std::move(branch), stmt.where()};
}

Block with_all_turns(const Schedule& schedule, const Channel& turn) {
  if (schedule.team) {
    return expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
      const auto* rounds = stmt.as<For>();
      if (!rounds || rounds->var != schedule.round) return out.push_back(stmt);
      out.push_back(
          map_blocks(stmt, [&](const Block& body) { return Block{with_team_turns(body.front(), *rounds, turn)}; }));
    });
  }
  // Roles are scheduled by hand. Two warpgroups fall into turns by themselves, and are slower for being told to.
  if (!schedule.group.role.empty() || schedule.kernel.threads < 3 * layout::warpgroup_size) return schedule.kernel.body;
  return expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    out.push_back(stmt.as<For>() ? map_blocks(stmt, [&](const Block& body) { return with_turns(body, turn); }) : stmt);
  });
}

}  // namespace

Schedule take_turns(Schedule schedule) {
  const auto turn = std::make_shared<const ChannelNode>(ChannelNode{.name = "turn", .kind = ChannelKind::turn});
  schedule.kernel.body = with_all_turns(schedule, turn);
  if (any_stmt(schedule.kernel.body, [&](const Stmt& stmt) { return channel_of(stmt) == turn; }))
    schedule.channels.push_back(turn);
  return schedule;
}

}  // namespace tilejit::passes
