#pragma once
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "inspect/sim/machine/happens_before.hpp"
#include "inspect/sim/machine/scheduler.hpp"

namespace tilejit::sim {

/// A phase ends as late as it can: when a thread waits for it. By then every copy that belongs to it has been counted,
/// so a byte count that is too small is caught as surely as one that is too large.
class Mbarrier {
 public:
  Mbarrier(std::string name, int arrivals, int initialiser, HappensBefore& order, Scheduler& scheduler);

  /// `thread` has run a fence that publishes its initialisations to TMA.
  void fence(int thread);

  bool is_initialised_for(int thread) const { return order_->observer(thread).knows(initialiser_, initialised_in_); }

  void arrive(int thread, int expect_bytes, bool after_copies = false);

  /// Counts a TMA load or a remote write toward this phase, and gives the access that ends with it. Whoever sees bytes
  /// that were sent `across` the cluster comes after their sender.
  Access add_load(int thread, const Site& site, int bytes, bool across);

  /// False if the thread must wait; it is then parked until it is worth asking again.
  bool try_wait(int thread, int parity);

  /// A TMA load or a remote write that no thread has waited for.
  const Site* load_in_flight() const { return last_load_; }

  /// Why a waiting thread can't go on, if it is one of this barrier's.
  std::optional<std::string> explain_wait(int thread) const;

 private:
  bool lacks_only_bytes() const { return pending_ == 0 && loaded_bytes_ < expected_bytes_; }
  bool can_end() const { return pending_ == 0 && loaded_bytes_ == expected_bytes_; }
  void check_knows_phase(int thread, std::string_view action) const;
  void settle();
  std::string describe_bytes() const;

  std::string name_;
  int agent_;
  int arrivals_;
  int initialiser_;
  HappensBefore* order_;
  Scheduler* scheduler_;
  std::uint32_t initialised_in_;
  std::optional<std::uint32_t> fence_epoch_;

  std::uint32_t phase_ = 0;  ///< Also the number that have ended.
  int pending_;
  std::int64_t expected_bytes_ = 0;
  std::int64_t loaded_bytes_ = 0;
  const Site* last_load_ = nullptr;
  std::set<int> untracked_;  ///< Threads that have yet to arrive after their copies.
  Published arrived_;
  SharedClock ended_;
  std::vector<int> waiters_;
};

}  // namespace tilejit::sim
