#pragma once
#include <optional>
#include <string>
#include <vector>

#include "inspect/sim/machine/happens_before.hpp"
#include "inspect/sim/machine/scheduler.hpp"

namespace tilejit::sim {

/// A round ends when every thread of the cluster has arrived or exited. An exit publishes nothing.
class ClusterBarrier {
 public:
  ClusterBarrier(int threads, HappensBefore& order, Scheduler& scheduler)
      : order_(order), scheduler_(scheduler), live_(threads), awaited_round_(scheduler.threads().size()) {}

  void arrive(int thread, bool relaxed);

  /// False if the thread must wait; it is then parked until the round ends.
  bool try_wait(int thread);

  void exit(int thread);

  /// Why a waiting thread can't go on, if it waits here.
  std::optional<std::string> explain_wait(int thread) const;

 private:
  void end_round_if_full();

  HappensBefore& order_;
  Scheduler& scheduler_;
  int live_;
  int arrived_ = 0;
  int round_ = 1;
  std::vector<int> awaited_round_;  ///< For each thread; 0 unless it has arrived and not yet waited.
  std::vector<int> waiters_;
  Published published_;
  SharedClock ended_;
};

}  // namespace tilejit::sim
