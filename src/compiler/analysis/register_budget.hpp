#pragma once
#include <algorithm>

#include "base/math.hpp"
#include "compiler/analysis/schedule.hpp"
#include "compiler/layout/warp_grid.hpp"

namespace tilejit::passes {

/// What the choice of instructions leaves a thread beside its fragments.
inline constexpr int scalar_registers = 32;

/// The most that each of so many threads on an SM can have. A quarter of the SM holds every fourth warp.
constexpr int most_registers(int threads) {
  constexpr int in_quarter = 16384, step = 8, most = 255;
  return std::min(most, in_quarter / (ceil_div(threads, layout::warpgroup_size) * layout::warp_size) / step * step);
}

/// Registers for each thread when one block has an SM to itself, and has warpgroups that only load beside its
/// consumers.
struct RegisterBudget {
  int entry;     ///< At launch.
  int consumer;  ///< After setmaxnreg.
  int producer;
};

constexpr RegisterBudget register_budget(int consumer_threads, int loading_warpgroups = 1, bool gathers = false) {
  constexpr int register_file = 65536;
  constexpr int step = 8;
  constexpr int most = 240;
  const int consumers = ceil_div(consumer_threads, layout::warpgroup_size);
  // With three consumers, 40 would leave them too few for 128 sums each.
  const int fewest = !gathers ? 24 : consumers < 3 ? 40 : 32;
  const int warpgroups = consumers + loading_warpgroups;
  const int entry = register_file / (layout::warpgroup_size * warpgroups) / step * step;
  const int pool = entry * warpgroups;
  const int consumer = std::min(most, (pool - fewest * loading_warpgroups) / consumers / step * step);
  return {entry, consumer, (pool - consumer * consumers) / loading_warpgroups / step * step};
}

/// Whether the group issues TMA loads or gathers, and otherwise only runs scalar code and meets other groups.
bool only_loads(const Schedule& group);

/// Of the fragments of the pipelined loop that has the most.
int loop_registers(const Schedule& group);

/// Whether the group's loops would leave an SM registers for a second block of so many threads.
bool leaves_registers_for_second_block(const Schedule& group, int threads);

}  // namespace tilejit::passes
