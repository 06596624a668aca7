#include "compiler/schedule/dependence_graph.hpp"

#include "base/math.hpp"
#include "compiler/analysis/in_flight.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

bool keeps_its_place(const Stmt& stmt) {
  // The producer loads in the written order, and a nested loop may take more slots than a channel has.
  return nests_waits(stmt) || stmt.as<Barrier>() || hand_overs_in({stmt}) || meets_other_roles(stmt) ||
         any_stmt({stmt}, [](const Stmt& inner) {
           return (inner.as<Print>() && !is_expectation(inner)) || inner.as<AsyncCopyWait>() ||
                  inner.as<AsyncCopyCommit>();
         });
}

/// Taking a slot and handing it back both end what its tiles held.
Effects ordering_effects(const GraphNode& node) {
  const auto* wait = node.stmt.as<ChannelWait>();
  const auto* release = node.stmt.as<ChannelRelease>();
  if (!wait && !release) return node.effects;
  Effects effects;
  for (const Buffer& tile : (wait ? wait->channel : release->channel)->tiles) {
    effects.writes.insert(tile);
    effects.touched.insert(tile);
  }
  return effects;
}

GraphNode make_node(const Stmt& stmt, const Effects& iteration) {
  GraphNode node{stmt, effects_of(stmt)};
  if (!stmt.as<Parallel>() && !stmt.as<For>()) node.binds = vars_bound_by(stmt);
  const TensorGemm* gemm = as_wgmma(stmt);
  node.is_gemm = gemm && !gemm->gemm.promotes;
  node.is_fence = keeps_its_place(stmt);
  // A cp.async is no such node: the earlier it starts, the better.
  node.only_feeds = !node.is_fence && !stmt.as<ChannelRelease>() && !stmt.as<AsyncCopy>() &&
                    std::ranges::all_of(node.effects.touched, [&](const Buffer& buffer) {
                      return buffer->space == Space::shared || (stmt.as<Let>() && !iteration.writes.contains(buffer));
                    });
  return node;
}

}  // namespace

bool nests_waits(const Stmt& stmt) {
  return !stmt.as<ChannelWait>() && any_stmt({stmt}, [](const Stmt& inner) { return inner.as<ChannelWait>(); });
}

DependenceGraph build_graph(const Block& iteration) {
  const Effects all = effects_of(iteration);
  DependenceGraph graph;
  std::vector<Effects> effects;
  BufferSet in_slots;
  for (const Stmt& stmt : iteration) {
    effects.push_back(ordering_effects(graph.emplace_back(make_node(stmt, all))));
    if (!stmt.as<ChannelWait>()) continue;
    for (const Buffer& tile : effects.back().touched) in_slots.insert(tile);
  }

  for (int later = 0; later < count_of(graph); ++later) {
    GraphNode& node = graph[later];
    for (int other = 0; other < count_of(graph); ++other) {
      const TensorGemm* gemm = graph[other].is_gemm ? as_wgmma(graph[other].stmt) : nullptr;
      const bool promotes = as_wgmma(node.stmt) && !node.is_gemm;
      node.awaits[other] =
          gemm && !node.stmt.as<ChannelRelease>() && (promotes || awaited_buffer(node.stmt, node.effects, *gemm));
    }
    for (int earlier = 0; earlier < later; ++earlier) {
      node.follows[earlier] = node.holds_back[earlier] = node.is_fence || graph[earlier].is_fence;
      for (const Buffer& buffer : effects[earlier].touched) {
        if (!effects[later].touched.contains(buffer)) continue;
        if (!effects[earlier].writes.contains(buffer) && !effects[later].writes.contains(buffer)) continue;
        node.follows.set(earlier);
        if (!in_slots.contains(buffer)) node.holds_back.set(earlier);
      }
      for (const Var& var : graph[earlier].binds) {
        if (uses({node.stmt}, var)) node.follows.set(earlier);
      }
    }
  }
  return graph;
}

NodeSet dependents_of(const DependenceGraph& graph, int root) {
  NodeSet set;
  set.set(root);
  for (int node = root + 1; node < count_of(graph); ++node) set[node] = (graph[node].follows & set).any();
  for (int node = count_of(graph) - 1; node >= 0; --node) {
    if (!graph[node].only_feeds) continue;
    NodeSet users;
    for (int user = node + 1; user < count_of(graph); ++user) users[user] = graph[user].follows[node];
    if (users.any() && (users & ~set).none()) set.set(node);
  }
  return set;
}

}  // namespace tilejit::passes
