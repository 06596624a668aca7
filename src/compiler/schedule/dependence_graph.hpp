// The order that one iteration's statements must keep, among themselves and with the next iteration's.
#pragma once
#include <bitset>
#include <vector>

#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

inline constexpr int max_graph_nodes = 128;
using NodeSet = std::bitset<max_graph_nodes>;

/// A tile operation or a scalar statement. A nested branch or loop is one node.
struct GraphNode {
  ir::Stmt stmt;
  ir::Effects effects;
  std::vector<ir::Var> binds;  ///< For the nodes after it.
  NodeSet follows;             ///< The earlier nodes that it conflicts with, or whose variables it reads.
  NodeSet holds_back;     ///< Those of them that the next iteration can't run before this one. Each has its own slots.
  NodeSet awaits;         ///< The GEMMs that it can't run beside.
  bool is_gemm = false;   ///< A wgmma that stays in flight.
  bool is_fence = false;  ///< Something outside the graph counts on its place, so nothing passes it.
  bool only_feeds = false;  ///< It fetches or prepares operands, and is best run just before their first use.
};

/// In the written order, which is a topological one.
using DependenceGraph = std::vector<GraphNode>;

/// Whether a branch or loop waits for slots inside, and so is a fence.
bool nests_waits(const ir::Stmt& stmt);

/// Takes at most `max_graph_nodes` statements.
DependenceGraph build_graph(const ir::Block& iteration);

/// The node, all that depends on it, and what only feeds those.
NodeSet dependents_of(const DependenceGraph& graph, int root);

}  // namespace tilejit::passes
