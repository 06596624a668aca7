// What TMA can move, and in which boxes.
#pragma once
#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

/// Why TMA can't address this region of a global, or nothing.
Obstacle tma_obstacle(const ir::Copy& copy, const ir::Region& global, const Schedule& schedule);

/// Why TMA can't move this region of a shared tile, or nothing.
Obstacle tma_obstacle(const ir::Region& tile, const Schedule& schedule);

/// Why the block can't have a producer of this size for each role, or nothing.
Obstacle lack_of_room_for_producers(const Schedule& schedule, int producer_threads);

/// For a kernel that has used up its tensor maps.
Obstacle too_many_maps();

/// The rows and columns that one TMA instruction moves. One is 0 if no box tiles the region.
struct Box {
  int rows = 0;
  int columns = 0;
};

Box box_for(const ir::Region& tile, const layout::SharedLayout& layout);

}  // namespace tilejit::passes
