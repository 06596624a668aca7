#pragma once
#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "inspect/sim/machine/event.hpp"
#include "inspect/sim/machine/launch.hpp"
#include "inspect/sim/machine/mbarrier.hpp"

namespace tilejit::sim {

struct Cluster;

/// The state of one block, which the instruction models act on.
struct Machine {
  Machine(Cluster& home, int rank_in_cluster);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  /// Once the cluster has ended, throws if something may have been on its way to the block when it exited.
  void check_exit() const;

  /// Each checks an access for bounds, alignment and races, and gives its bytes. Offsets are in bytes.
  Bytes shared(std::int64_t offset, int bytes, int alignment, const Access& access, const Observer& observer);
  Bytes global(Argument& argument, std::int64_t offset, int bytes, int alignment, const Access& access,
               const Observer& observer);

  /// Throws unless `origin` is that of defined data. `use` reads as in "reaches a branch".
  void require_defined(Origin origin, std::string_view use, std::string_view name = {}) const {
    if (origin != Origin::defined) fail_undefined(origin, use, name);
  }
  [[noreturn]] void fail_undefined(Origin origin, std::string_view use, std::string_view name) const;

  struct NamedBarrier {
    int expected = 0;
    std::vector<int> arrived;
    std::vector<int> waiting;  ///< Those of them that didn't just pass by.
    Published phases;          ///< All that a pacing barrier passes on.
  };

  /// The registers of each thread of each warpgroup, for setmaxnreg.
  struct RegisterPool {
    std::vector<int> held;
    int free = 0;
    std::vector<int> waiting;  ///< Threads.
  };

  struct UniformValue {
    const ir::ExprNode* expr;
    Bits bits;
    int thread;
  };

  Cluster& cluster;
  const Launch& launch;
  HappensBefore& order;
  Scheduler& scheduler;
  int rank;
  int block;
  int first_thread;
  Storage shared_memory;
  std::array<NamedBarrier, 16> barriers;
  std::map<int, Event> events;  ///< By the number of their barrier.
  std::deque<Mbarrier> mbarriers;
  std::unordered_map<std::int64_t, Mbarrier*> mbarrier_at;
  std::map<int, Access> remote_arrivals;  ///< Each sender's last.
  RegisterPool pool;
  std::vector<std::vector<UniformValue>> uniform_values;  ///< For each warp, in the order evaluated.
};

}  // namespace tilejit::sim
