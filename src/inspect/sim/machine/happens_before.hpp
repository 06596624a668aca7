// Which accesses a thread knows to be over, whatever the schedule. Threads and mbarriers are the agents of a vector
// clock. Clocks are immutable and shared by the threads that synchronised together, so a barrier makes just one.
#pragma once
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "inspect/sim/machine/access.hpp"

namespace tilejit::sim {

/// For each agent, the latest of its epochs (or of an mbarrier, the number of phases) known to be over.
using Clock = std::vector<std::uint32_t>;
using SharedClock = std::shared_ptr<const Clock>;

/// What threads have released at one place.
struct Published {
  Clock clock;
  SharedClock last_added;  ///< The next lane usually brings the same.

  SharedClock snapshot() const { return std::make_shared<const Clock>(clock); }
};

/// A thread, or a warp that acts as one.
struct Observer {
  const Clock* clock;
  int thread = -1;

  std::uint32_t time_of(int agent) const { return agent < std::ssize(*clock) ? (*clock)[agent] : 0; }
  bool knows(int agent, std::uint32_t time) const { return agent == thread || time_of(agent) >= time; }
};

class HappensBefore {
 public:
  explicit HappensBefore(int threads);

  Observer observer(int thread) const { return {timelines_[thread].clock.get(), thread}; }

  /// What every lane knows of the warp that starts at `first`.
  SharedClock common_to_warp(int first) const;

  /// The access that `thread` makes now; an asynchronous one joins the thread's open group.
  Access stamp(int thread, const Site& site);

  /// A TMA load or a remote write, which is over once `agent` has finished `phases` phases.
  Access stamp_load(int thread, const Site& site, int agent, std::uint32_t phases);

  bool is_over(const Access& access, const Observer& observer) const;

  /// Whether the observer knows of a proxy fence that the writer ran after a write that is over. A tracked copy's
  /// writer doesn't see it land, so there the reader must fence.
  bool is_fenced(const Access& write, const Observer& observer, int reader) const;

  /// Whether the thread knew of an ordinary write when it last fenced global memory for TMA.
  bool precedes_global_fence(const Access& write, int thread) const;

  /// Everything that each of the threads has done or learnt, all of them learn.
  void join(std::span<const int> threads);

  /// Adds what the thread has done or learnt.
  void release(int thread, Published& published);

  /// Adds only which phases of mbarriers it knows to have ended.
  void release_phases(int thread, Published& published) const;

  /// Adds only what it did before its last `mbarrier_fence`.
  void release_fenced(int thread, Published& published) const;

  void acquire(int thread, const SharedClock& clock);

  /// Starts an epoch and gives its number: whoever knows that comes after this point.
  std::uint32_t mark(int thread) { return ++timelines_[thread].epoch; }
  void proxy_fence(int thread) {
    timelines_[thread].fences.push_back(mark(thread));
    timelines_[thread].known_at_fence = timelines_[thread].clock;
  }
  void global_proxy_fence(int thread) { timelines_[thread].global_fence = {mark(thread), timelines_[thread].clock}; }
  void mbarrier_fence(int thread) { timelines_[thread].fenced = timelines_[thread].epoch++; }

  /// The agent of a new mbarrier.
  int add_agent() { return agents_++; }

  void commit(int thread, Engine engine) { ++queue(thread, engine).committed; }
  void wait(int thread, Engine engine, int pending);

  /// How many of the thread's groups it has waited for.
  std::uint32_t retired(int thread, Engine engine) const;

  /// The thread's latest operation on this engine, if it hasn't waited for it.
  const Site* in_flight(int thread, Engine engine) const;

 private:
  struct Queue {
    std::uint32_t committed = 0;
    std::vector<std::uint32_t> retired_in;  ///< For each retired group, the epoch of the wait.
    Access latest = {};
  };

  struct Timeline {
    std::uint32_t epoch = 1;
    std::uint32_t fenced = 0;  ///< The epoch that the last mbarrier fence ended.
    SharedClock clock;
    std::vector<std::uint32_t> fences;                   ///< The epochs that a proxy fence started.
    SharedClock known_at_fence;                          ///< At the last of them.
    std::pair<std::uint32_t, SharedClock> global_fence;  ///< The epoch that the last one started, and the clock then.
    std::array<Queue, 4> queues;
  };

  struct Phase {
    int agent;
    std::uint32_t count;
  };

  Queue& queue(int thread, Engine engine) { return timelines_[thread].queues[static_cast<std::size_t>(engine)]; }
  const Queue& queue(int thread, Engine engine) const {
    return timelines_[thread].queues[static_cast<std::size_t>(engine)];
  }
  bool knows_wait(int thread, const Access& access, const Observer& observer) const;

  std::vector<Timeline> timelines_;
  int agents_;
  std::vector<Phase> loads_;

  /// The last `acquire`, which the other lanes of its warp usually repeat.
  struct {
    SharedClock before, learnt, after;
  } last_acquire_;
};

}  // namespace tilejit::sim
