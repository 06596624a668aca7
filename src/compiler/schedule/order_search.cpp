#include "compiler/schedule/order_search.hpp"

#include <numeric>

#include "base/math.hpp"
#include "compiler/analysis/rough_costs.hpp"
#include "compiler/schedule/list_scheduler.hpp"
#include "compiler/schedule/replay.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// The costs are rough, so a candidate must beat the plainer one that it would replace by this many percent.
constexpr int gain_to_reorder = 2;
constexpr int gain_for_more_late_work = 6;

/// The empty set, then the others by the work in them.
std::vector<NodeSet> late_sets(const DependenceGraph& graph, const Replay& replay) {
  std::vector<NodeSet> sets{NodeSet()};
  for (int root = 0; root < count_of(graph); ++root) {
    if (graph[root].only_feeds || graph[root].stmt.as<ChannelRelease>()) continue;
    const NodeSet set = dependents_of(graph, root);
    bool has_fence = false;
    for (int node = 0; node < count_of(graph); ++node) has_fence |= set[node] && graph[node].is_fence;
    if (!has_fence && std::ranges::count(sets, set) == 0) sets.push_back(set);
  }
  std::ranges::stable_sort(sets, {}, [&](const NodeSet& set) { return replay.work_in(set); });
  return sets;
}

/// A late node keeps its slot for an iteration longer, and the producer still needs one to prefetch into.
Obstacle lack_of_slots(const DependenceGraph& graph, const NodeSet& late) {
  for (int node = 0; node < count_of(graph); ++node) {
    const auto* release = graph[node].stmt.as<ChannelRelease>();
    if (!release || !late[node]) continue;
    const auto wait = std::ranges::find_if(graph, [&](const GraphNode& other) {
      return other.stmt.as<ChannelWait>() && other.stmt.as<ChannelWait>()->channel == release->channel;
    });
    const int needed = late[wait - graph.begin()] ? 2 : 3;
    if (release->channel->slots >= needed) continue;
    return {fmt::format("it needs {} stages of {}, which has {}", needed, release->channel->tiles.front()->name,
                        release->channel->slots),
            fmt::format("set num_stages to {}, with tiles small enough for that", needed)};
  }
  return {};
}

bool beats(const LoopOrder& candidate, const LoopOrder& best, const LoopOrder& written) {
  const auto gains = [&](const LoopOrder& other, int percent) {
    return std::int64_t{candidate.cycles} * (100 + percent) < std::int64_t{other.cycles} * 100;
  };
  if (!gains(written, gain_to_reorder)) return false;
  if (candidate.late == best.late) return gains(best, 0);
  return gains(best, best.late.any() ? gain_for_more_late_work : gain_to_reorder);
}

LoopOrder as_written(const DependenceGraph& graph, const Replay& replay) {
  LoopOrder written{std::vector<int>(graph.size())};
  std::iota(written.nodes.begin(), written.nodes.end(), 0);
  written.cycles = replay.cycles(written);
  return written;
}

}  // namespace

LoopOrder written_order(const DependenceGraph& graph, const Schedule& schedule) {
  return as_written(graph, Replay(graph, schedule));
}

OrderSearch search_orders(const DependenceGraph& graph, const Schedule& schedule, const Obstacle& no_late_nodes) {
  const Replay replay(graph, schedule);
  const LoopOrder written = as_written(graph, replay);
  // A loop that is over budget as it is written may still be reordered within an iteration, if that makes it no worse.
  const auto budget_with = [&, as_it_is = replay.live_registers(written)](const NodeSet& late) {
    return std::max(fragment_budget(schedule), late.any() ? 0 : as_it_is);
  };

  OrderSearch search{written};
  std::vector<RuledOut> ruled_out;
  for (const NodeSet& late : late_sets(graph, replay)) {
    const int budget = budget_with(late);
    const Obstacle to_lateness = late.any() && no_late_nodes ? no_late_nodes : lack_of_slots(graph, late);
    for_each_list_schedule(graph, late, [&](std::vector<int> nodes) {
      LoopOrder candidate{std::move(nodes), late};
      candidate.cycles = replay.cycles(candidate);
      if (!beats(candidate, search.best, written)) return;
      if (const int registers = replay.live_registers(candidate); registers > budget) {
        const std::string reason =
            fmt::format("it keeps {} registers of fragments live, and a thread has room for {}", registers, budget);
        ruled_out.push_back({std::move(candidate), {reason, "use smaller tiles"}, true});
      } else if (to_lateness) {
        ruled_out.push_back({std::move(candidate), to_lateness});
      } else {
        search.best = std::move(candidate);
      }
    });
  }
  LoopOrder moved = search.best;
  try_moving_each_node(graph, moved.late, moved.nodes, [&](const std::vector<int>& nodes) {
    LoopOrder candidate{nodes, moved.late};
    candidate.cycles = replay.cycles(candidate);
    if (candidate.cycles >= moved.cycles || replay.live_registers(candidate) > budget_with(moved.late)) return false;
    moved = std::move(candidate);
    return true;
  });
  if (beats(moved, search.best, search.best)) search.best = std::move(moved);
  for (const RuledOut& other : ruled_out) {
    if (beats(other.order, search.best, written) &&
        (!search.faster.obstacle || beats(other.order, search.faster.order, written)))
      search.faster = other;
  }
  return search;
}

}  // namespace tilejit::passes
