#include "inspect/sim/machine/scheduler.hpp"

#include <bit>

#include "base/math.hpp"

namespace tilejit::sim {

Scheduler::Scheduler(std::span<const Step> steps, std::vector<Thread> threads, std::uint64_t seed)
    : steps_(steps),
      threads_(std::move(threads)),
      warps_(threads_.size() / warp_size),
      current_(threads_.data()),
      random_(seed) {
  for (int first = 0; first < count_of(threads_); first += warp_size) {
    if (threads_[first].machine == nullptr) warp_of(first) = {.ready = 0, .exited = all_lanes};
  }
}

void Scheduler::run() {
  // From warps that advance in turn to one that runs far ahead of the others.
  const std::uint64_t mean_turn = std::uint64_t{1} << random_() % 8;
  std::vector<int> ready;
  while (true) {
    ready.clear();
    for (int warp = 0; warp < count_of(warps_); ++warp) {
      if (warps_[warp].ready != 0) ready.push_back(warp);
    }
    if (ready.empty()) return;
    const int warp = ready[random_() % ready.size()];
    do {
      run_lanes(warp);
    } while (warps_[warp].ready != 0 && random_() % mean_turn != 0);
  }
}

void Scheduler::exit(Thread& thread) {
  park(thread.index);
  warp_of(thread.index).exited |= lane_bit(thread.index);
  run_if_gathered(thread.index / warp_size);
}

void Scheduler::run_lanes(int warp) {
  const auto shuffle = static_cast<int>(random_() % warp_size);
  for (int turn = 0; turn < warp_size; ++turn) {
    Thread& thread = threads_[warp * warp_size + (turn ^ shuffle)];
    const std::uint32_t lane = lane_bit(thread.index);
    current_ = &thread;
    while ((warps_[warp].ready & lane) != 0) {
      thread.step = &steps_[thread.next++];
      if (thread.step->quorum != Quorum::thread) {
        gather(thread);
        break;
      }
      thread.step->run(thread);
    }
  }
}

void Scheduler::gather(const Thread& thread) {
  Warp& warp = warp_of(thread.index);
  if (warp.gathered != 0 && warp.gathered_at != thread.step) {
    fail("the warp has diverged: this thread reaches a {} while lane {} waits in another {} at {}",
         thread.step->instruction, std::countr_zero(warp.gathered), warp.gathered_at->instruction,
         to_string(warp.gathered_at->where));
  }
  park(thread.index);
  warp.gathered |= lane_bit(thread.index);
  warp.gathered_at = thread.step;
  run_if_gathered(thread.index / warp_size);
}

void Scheduler::run_if_gathered(int warp) {
  const Warp& lanes = warps_[warp];
  if (lanes.gathered == 0 || (lanes.gathered | lanes.exited) != all_lanes) return;
  const Step& step = *lanes.gathered_at;
  const int first_lane = std::countr_zero(lanes.gathered);
  current_ = &threads_[warp * warp_size + first_lane];
  if (lanes.exited != 0 && step.quorum != Quorum::live_lanes) {
    fail("a {} needs the whole warp, but lane {} has exited", step.instruction, std::countr_zero(lanes.exited));
  }

  const int count = step.quorum == Quorum::warpgroup ? warpgroup_size / warp_size : 1;
  const int first = warp - warp % count;
  const int last_thread = (first + count) * warp_size - 1;
  if (last_thread >= count_of(threads_) || threads_[last_thread].machine == nullptr)
    fail("a {} needs a whole warpgroup", step.instruction);
  const std::span<Warp> group(&warps_[first], count);
  const auto is_here = [&](const Warp& other) {
    return other.gathered == lanes.gathered && other.gathered_at == &step;
  };
  if (!std::ranges::all_of(group, is_here)) return;
  for (Warp& member : group) member.ready = std::exchange(member.gathered, 0);
  current_ = &threads_[first * warp_size + first_lane];
  step.run(*current_);
}

}  // namespace tilejit::sim
