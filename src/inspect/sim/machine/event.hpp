#pragma once
#include <string>
#include <vector>

#include "inspect/sim/machine/happens_before.hpp"
#include "inspect/sim/machine/scheduler.hpp"

namespace tilejit::sim {

/// A named barrier at which one role arrives and another waits. Its rounds must not be able to mix, in any schedule.
class Event {
 public:
  Event(std::string name, int threads, HappensBefore& order, Scheduler& scheduler)
      : name_(std::move(name)), threads_(threads), order_(&order), scheduler_(&scheduler) {}

  // For the warp that starts at thread `first`.
  void set(int first, const Location& where);
  void wait(int first);

  const std::string& name() const { return name_; }
  bool holds_up(int thread) const;

  /// Throws if a set has found no wait.
  void check_taken() const;

 private:
  void end_round_if_full();

  std::string name_;
  int threads_;
  HappensBefore* order_;
  Scheduler* scheduler_;
  std::vector<int> setters_;
  std::vector<int> waiters_;
  Published published_;
  Location set_at_;
  int taker_ = -1;  ///< A thread that waited in the last round, and the epoch in which it went on.
  std::uint32_t taken_in_ = 0;
};

}  // namespace tilejit::sim
