#include "inspect/sim/machine/cluster_barrier.hpp"

namespace tilejit::sim {

void ClusterBarrier::arrive(int thread, bool relaxed) {
  if (awaited_round_[thread] != 0) fail("a thread arrives at the cluster barrier twice without waiting for it");
  awaited_round_[thread] = round_;
  relaxed ? order_.release_fenced(thread, published_) : order_.release(thread, published_);
  ++arrived_;
  end_round_if_full();
}

bool ClusterBarrier::try_wait(int thread) {
  if (awaited_round_[thread] == 0) fail("a thread waits for the cluster barrier without having arrived at it");
  if (awaited_round_[thread] == round_) {
    waiters_.push_back(thread);
    scheduler_.park(thread);
    return false;
  }
  awaited_round_[thread] = 0;
  order_.acquire(thread, ended_);
  return true;
}

void ClusterBarrier::exit(int thread) {
  --live_;
  if (awaited_round_[thread] == round_) --arrived_;
  end_round_if_full();
}

std::optional<std::string> ClusterBarrier::explain_wait(int thread) const {
  if (std::ranges::find(waiters_, thread) == waiters_.end()) return std::nullopt;
  return fmt::format("the cluster barrier has {} of the {} threads that haven't exited", arrived_, live_);
}

void ClusterBarrier::end_round_if_full() {
  if (arrived_ == 0 || arrived_ < live_) return;
  ++round_;
  arrived_ = 0;
  ended_ = published_.snapshot();
  for (const int thread : std::exchange(waiters_, {})) scheduler_.wake(thread);
}

}  // namespace tilejit::sim
