#include "inspect/sim/machine/mbarrier.hpp"

namespace tilejit::sim {
namespace {

constexpr int count_limit = 1 << 20;

}  // namespace

Mbarrier::Mbarrier(std::string name, int arrivals, int initialiser, HappensBefore& order, Scheduler& scheduler)
    : name_(std::move(name)),
      agent_(order.add_agent()),
      arrivals_(arrivals),
      initialiser_(initialiser),
      order_(&order),
      scheduler_(&scheduler),
      initialised_in_(order.mark(initialiser)),
      pending_(arrivals),
      arrived_{Clock(agent_ + 1)} {
  if (arrivals < 1 || arrivals >= count_limit) fail("the mbarrier {} can't count {} arrivals", name_, arrivals);
}

void Mbarrier::fence(int thread) {
  if (thread == initialiser_ && !fence_epoch_) fence_epoch_ = order_->mark(thread);
}

void Mbarrier::arrive(int thread, int expect_bytes, bool after_copies) {
  if (after_copies) untracked_.erase(thread);
  check_knows_phase(thread, "an arrival on");
  if (lacks_only_bytes()) fail("{}", describe_bytes());
  if (pending_ == 0) {
    fail("phase {} of the mbarrier {} gets more than its {} arrivals before any thread has waited for it", phase_,
         name_, arrivals_);
  }
  --pending_;
  expected_bytes_ += expect_bytes;
  if (expected_bytes_ >= count_limit) fail("the mbarrier {} can't count {} bytes", name_, expected_bytes_);
  order_->release(thread, arrived_);
  settle();
}

Access Mbarrier::add_load(int thread, const Site& site, int bytes, bool across) {
  if (!fence_epoch_ || !order_->observer(thread).knows(initialiser_, *fence_epoch_)) {
    fail("missing fence between the initialisation of the mbarrier {} and this {}", name_, site.instruction);
  }
  check_knows_phase(thread, fmt::format("a {} for", site.instruction));
  if (site.engine == Engine::tracked_copy) untracked_.insert(thread);
  if (across) order_->release(thread, arrived_);
  loaded_bytes_ += bytes;
  last_load_ = &site;
  settle();
  return order_->stamp_load(thread, site, agent_, phase_ + 1);
}

bool Mbarrier::try_wait(int thread, int parity) {
  if (can_end()) {
    if (!untracked_.empty())
      fail("a phase of the mbarrier {} can end before a cp.async that it stands for has landed", name_);
    arrived_.clock[agent_] = ++phase_;
    ended_ = arrived_.snapshot();
    pending_ = arrivals_;
    expected_bytes_ = loaded_bytes_ = 0;
    last_load_ = nullptr;
  }
  // A parity names the first phase, from the last that the thread knows of, in which the wait can pass.
  const std::uint32_t known = order_->observer(thread).time_of(agent_);
  const std::uint32_t wanted = static_cast<int>(known % 2) == parity ? known + 1 : known;
  if (phase_ > wanted) {
    fail(
        "wrong parity or a missed phase: this wait on the mbarrier {} for parity {} can pass in phase {}, but the "
        "barrier can be in phase {} by then",
        name_, parity, wanted, phase_);
  }
  if (phase_ < wanted) {
    waiters_.push_back(thread);
    scheduler_->park(thread);
    return false;
  }
  if (wanted > 0) order_->acquire(thread, ended_);
  return true;
}

std::optional<std::string> Mbarrier::explain_wait(int thread) const {
  if (std::ranges::find(waiters_, thread) == waiters_.end()) return std::nullopt;
  if (lacks_only_bytes()) return describe_bytes();
  return fmt::format("phase {} of the mbarrier {} lacks {} of its {} arrivals", phase_, name_, pending_, arrivals_);
}

void Mbarrier::check_knows_phase(int thread, std::string_view action) const {
  if (order_->observer(thread).knows(agent_, phase_)) return;
  fail("{} phase {} of the mbarrier {} isn't ordered after the end of phase {}, and could count toward that one",
       action, phase_, name_, phase_ - 1);
}

void Mbarrier::settle() {
  if (pending_ == 0 && loaded_bytes_ > expected_bytes_) fail("{}", describe_bytes());
  if (!can_end()) return;
  for (const int thread : std::exchange(waiters_, {})) scheduler_->wake(thread);
}

std::string Mbarrier::describe_bytes() const {
  const bool is_written = last_load_ != nullptr && last_load_->engine == Engine::remote_write;
  return fmt::format("wrong byte count: phase {} of the mbarrier {} expects {} bytes, but its {} bring {}", phase_,
                     name_, expected_bytes_, is_written ? "remote writes" : "TMA loads", loaded_bytes_);
}

}  // namespace tilejit::sim
