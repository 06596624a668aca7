#pragma once
#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "inspect/sim/machine/register_file.hpp"
#include "inspect/sim/term.hpp"

namespace tilejit::sim {

struct Machine;
struct Step;

struct Thread : Frame {
  Machine* machine;  ///< Null in a gap of the cluster's `Numbering`.
  int index;         ///< In the cluster.
  RegisterFile registers;
  std::size_t next = 0;        ///< The step to run next.
  const Step* step = nullptr;  ///< The one that it runs or waits in.
  std::size_t uniform_values_seen = 0;
};

/// Who must have reached a step before it runs, once, with the first of them.
enum class Quorum : std::uint8_t { thread, live_lanes, warp, warpgroup };

struct Step {
  Location where;
  std::string_view instruction;
  Quorum quorum;
  std::function<void(Thread&)> run;
};

/// Runs each thread to its next blocking point, choosing among those that can run at random.
class Scheduler {
 public:
  Scheduler(std::span<const Step> steps, std::vector<Thread> threads, std::uint64_t seed);

  /// Returns when no thread can run: all have exited, or they are deadlocked.
  void run();

  std::span<Thread> threads() { return threads_; }

  /// Calls `visit(thread, number)` for `count` threads from `first` on, each being `current` meanwhile.
  template <class Visit>
  void for_each(const Thread& first, int count, Visit visit) {
    for (int i = 0; i < count; ++i) visit(*(current_ = &threads_[first.index + i]), i);
    current_ = &threads_[first.index];
  }

  /// The thread that a fault is blamed on.
  const Thread& current() const { return *current_; }

  void park(int thread) { warp_of(thread).ready &= ~lane_bit(thread); }
  void wake(int thread) { warp_of(thread).ready |= lane_bit(thread); }
  void exit(Thread& thread);
  bool has_exited(int thread) const { return (warps_[thread / warp_size].exited & lane_bit(thread)) != 0; }

 private:
  static constexpr std::uint32_t all_lanes = ~std::uint32_t{0};

  /// Masks of lanes.
  struct Warp {
    std::uint32_t ready = all_lanes;
    std::uint32_t gathered = 0;
    std::uint32_t exited = 0;
    const Step* gathered_at = nullptr;
  };

  static std::uint32_t lane_bit(int thread) { return std::uint32_t{1} << (thread % warp_size); }
  Warp& warp_of(int thread) { return warps_[thread / warp_size]; }

  void run_lanes(int warp);
  void gather(const Thread& thread);
  void run_if_gathered(int warp);

  std::span<const Step> steps_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  Thread* current_;
  std::mt19937_64 random_;
};

}  // namespace tilejit::sim
