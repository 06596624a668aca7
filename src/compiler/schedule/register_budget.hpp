#pragma once
#include <algorithm>

#include "base/math.hpp"
#include "compiler/layout/warp_grid.hpp"

namespace tilejit::passes {

/// Registers for each thread when one block, the user's threads and a producer warpgroup, has an SM to itself.
struct RegisterBudget {
  int entry;     ///< At launch.
  int consumer;  ///< After setmaxnreg.
  int producer;
};

constexpr RegisterBudget register_budget(int consumer_threads) {
  constexpr int register_file = 65536;
  constexpr int step = 8;
  constexpr int fewest = 24;
  constexpr int most = 240;
  const int consumers = ceil_div(consumer_threads, layout::warpgroup_size);
  const int entry = register_file / (layout::warpgroup_size * (consumers + 1)) / step * step;
  const int pool = entry * (consumers + 1);
  const int consumer = std::min(most, (pool - fewest) / consumers / step * step);
  return {entry, consumer, (pool - consumer * consumers) / step * step};
}

}  // namespace tilejit::passes
