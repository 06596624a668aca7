#include "inspect/sim/machine/event.hpp"

#include <algorithm>

#include "base/math.hpp"
#include "inspect/sim/event_faults.hpp"

namespace tilejit::sim {

void Event::set(int first, const Location& where) {
  const bool follows_wait = taker_ < 0 || order_->observer(first).knows(taker_, taken_in_);
  if (!follows_wait || std::ranges::count(setters_, first) > 0) fail("{}", describe_surplus_set(name_, set_at_));
  set_at_ = where;
  for (int thread = first; thread < first + warp_size; ++thread) {
    setters_.push_back(thread);
    order_->release(thread, published_);
  }
  end_round_if_full();
}

void Event::wait(int first) {
  for (int thread = first; thread < first + warp_size; ++thread) {
    waiters_.push_back(thread);
    scheduler_->park(thread);
  }
  end_round_if_full();
}

bool Event::holds_up(int thread) const { return std::ranges::count(waiters_, thread) > 0; }

void Event::check_taken() const {
  if (!setters_.empty()) fail_at(set_at_, "{}.", describe_unheard_set(name_));
}

void Event::end_round_if_full() {
  if (count_of(setters_) + count_of(waiters_) < threads_) return;
  order_->join(waiters_);
  const SharedClock published = published_.snapshot();
  for (const int thread : waiters_) {
    order_->acquire(thread, published);
    scheduler_->wake(thread);
  }
  taker_ = waiters_.at(0);
  taken_in_ = order_->mark(taker_);
  setters_.clear();
  waiters_.clear();
}

}  // namespace tilejit::sim
