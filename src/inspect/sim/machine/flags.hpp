#pragma once
#include <array>
#include <unordered_map>
#include <vector>

#include "inspect/sim/arguments.hpp"
#include "inspect/sim/hand_overs.hpp"
#include "inspect/sim/machine/happens_before.hpp"

namespace tilejit::sim {

/// One cluster's part in the hand-overs of its launch. A release publishes the writes that its thread knows to be over,
/// and an acquire serves the threads that come after it.
class Flags {
 public:
  Flags(HandOvers& hand_overs, HappensBefore& order, int block)
      : hand_overs_(hand_overs), order_(order), block_(block) {}

  void acquire(int thread, const std::byte* flag);
  void release(int thread, const std::byte* flag);

  /// Extends what the thread has acquired to its TMA copies.
  void proxy_fence(int thread) { fenced_[thread] = known_to(order_.observer(thread)); }

  /// Notes an access of up to 16 bytes and gives them. What another block wrote and didn't hand over is undefined to a
  /// read, and a fault to anything else.
  Bytes touch(const Argument& argument, Bytes bytes, int count, const Access& access, const Observer& observer);

 private:
  struct Acquired {
    int thread;
    std::uint32_t epoch;
    Releases known;
  };

  struct Written {
    const std::byte* element;
    Access access;
  };

  Releases known_to(const Observer& observer) const;

  HandOvers& hand_overs_;
  HappensBefore& order_;
  int block_;
  Releases own_;
  std::vector<Acquired> acquired_;
  std::vector<Written> unpublished_;
  std::unordered_map<int, Releases> fenced_;                ///< By thread.
  std::unordered_map<const std::byte*, Published> within_;  ///< For the cluster's own threads, by flag.
  std::array<Origin, 16> origins_{};
};

}  // namespace tilejit::sim
