#pragma once
#include <deque>
#include <memory>
#include <vector>

#include "compiler/thread/module.hpp"
#include "inspect/sim/arguments.hpp"
#include "inspect/sim/cooperative_grid.hpp"
#include "inspect/sim/hand_overs.hpp"
#include "inspect/sim/machine/scheduler.hpp"
#include "inspect/sim/machine/tensor_map.hpp"

namespace tilejit::sim {

/// Not 0, so that code which forgets to add it fails.
inline constexpr int shared_base = 1024;

/// A kernel bound to one call's arguments: what all of its blocks share.
struct Launch {
  const thread::Kernel& kernel;
  const Target& target;
  std::vector<Argument>& arguments;
  Origins& origins;
  int blocks;
  std::vector<TensorMap> maps;

  std::vector<Step> steps;
  std::unordered_map<const ir::BufferNode*, Argument> addressed;
  std::deque<Site> sites;
  std::deque<RegisterArray> arrays;
  int register_bytes = 0;
  int slots = 0;
  int thread_index_slot = 0;
  int block_index_slot = 0;
  int shared_base_slot = 0;
  std::unique_ptr<HandOvers> hand_overs;  ///< Null unless the kernel acquires or releases.
  bool waits_for_blocks = false;
  CooperativeGrid* grid = nullptr;  ///< Set if all the blocks run side by side.
};

}  // namespace tilejit::sim
