#pragma once
#include <functional>

#include "compiler/schedule/dependence_graph.hpp"

namespace tilejit::passes {

inline constexpr int most_permuted_gemms = 6;

/// Visits one order of all the nodes for each order of the GEMMs that the graph allows when `late` runs an iteration
/// behind. With more than `most_permuted_gemms`, those of one iteration stay as written.
///
/// It issues the next GEMM if that needs no wait. Otherwise it runs a node that needs none, first those that feed the
/// nearest GEMM. Otherwise it waits for the oldest GEMM.
void for_each_list_schedule(const DependenceGraph& graph, const NodeSet& late,
                            const std::function<void(std::vector<int> nodes)>& visit);

/// Offers each place that each node's dependences allow, and goes on from the orders that `is_better` takes. A list
/// schedule spends all the free work beside the first GEMM, even where a later one has more room for it.
void try_moving_each_node(const DependenceGraph& graph, const NodeSet& late, std::vector<int> nodes,
                          const std::function<bool(const std::vector<int>& nodes)>& is_better);

}  // namespace tilejit::passes
