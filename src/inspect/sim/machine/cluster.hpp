#pragma once
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "inspect/sim/machine/cluster_barrier.hpp"
#include "inspect/sim/machine/flags.hpp"
#include "inspect/sim/machine/machine.hpp"
#include "inspect/sim/machine/race_detector.hpp"

namespace tilejit::sim {

/// The blocks that run together, which without clusters is one, and what they have in common.
struct Cluster {
  Cluster(const Launch& launched, int first_block, std::uint64_t seed);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  /// Runs the blocks to their end. Throws at the first fault, naming the source line and the thread.
  void run();

  /// Throws if there is no such block.
  Machine& block_of_rank(std::int64_t rank);

  void await_last_grid(int thread);

  /// Throws unless the access is ordered after some thread's `await_last_grid`.
  void require_last_grid_ended(const Access& access, const Observer& observer);

  const Launch& launch;
  Numbering numbering;
  HappensBefore order;
  RaceDetector races;
  std::deque<Machine> blocks;
  Scheduler scheduler;
  ClusterBarrier barrier;
  std::optional<Flags> flags;  ///< If the launch has hand-overs.

 private:
  /// For each thread, the epoch from which it knows that the last grid has ended, or 0.
  std::vector<std::uint32_t> follows_last_grid_;
};

}  // namespace tilejit::sim
