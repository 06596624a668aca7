// What the blocks of a cluster do together, apart from sharing rings.
#pragma once
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// The role's cluster reductions, each once although its loop may have been peeled.
std::vector<ir::ClusterReduce> cluster_reductions(const ir::Block& body);

/// For one thread to run before any role starts.
void initialise_inbox(Context& context, const ir::ClusterReduce& reduce);

void lower_cluster_reduce(Context& context, const ir::ClusterReduce& reduce);

}  // namespace tilejit::lower
