// Loading a tile once for all the blocks of a cluster.
#pragma once
#include "compiler/schedule/pipeline_plan.hpp"

namespace tilejit::passes {

/// Whether every block of the cluster reaches the fill equally often, and copies the same elements each time.
bool is_common_to_cluster(const Fill& fill, const Schedule& schedule);

/// Why this kernel's producers can't wait for other blocks' consumers, or nothing.
Obstacle multicast_obstacle(const Schedule& schedule);

/// This block's share of each copy, cut so as to take the fewest boxes. Empty if TMA can't move such shares.
std::vector<ir::Copy> multicast_shares(const Fill& fill, const Schedule& schedule);

}  // namespace tilejit::passes
