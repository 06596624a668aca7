#pragma once
#include <functional>

#include "compiler/schedule/dependence_graph.hpp"

namespace tilejit::passes {

/// Visits one order of all the nodes for each order of the GEMMs that the graph allows when `late` runs an iteration
/// behind. With more than six GEMMs, those of one iteration stay as written.
///
/// It issues the next GEMM if that needs no wait. Otherwise it runs a node that needs none, first those that feed the
/// nearest GEMM. Otherwise it waits for the oldest GEMM.
void for_each_list_schedule(const DependenceGraph& graph, const NodeSet& late,
                            const std::function<void(std::vector<int> nodes)>& visit);

}  // namespace tilejit::passes
