#include "inspect/sim/interpreter/coroutines.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace tilejit::sim {

void Coroutines::run(int count, const std::function<void(int)>& body) {
  members_.assign(count, {});
  running_ = -1;
  std::vector<std::jthread> threads;
  try {
    for (int number = 0; number < count; ++number) threads.emplace_back([&, number] { run_member(number, body); });
  } catch (const std::system_error&) {
    failure_ = std::current_exception();
    members_.resize(threads.size());
  }
  hand_on();
  threads.clear();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

bool Coroutines::await(const std::function<bool()>& is_ready) {
  const int number = running_;
  members_[number].is_ready = &is_ready;
  hand_on();
  await_turn(number);
  members_[number].is_ready = nullptr;
  return is_ready();
}

void Coroutines::run_member(int number, const std::function<void(int)>& body) {
  try {
    await_turn(number);
    body(number);
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
  }
  members_[number] = {.has_ended = true};
  hand_on();
}

/// If none can go on, the turn goes to one that waits, which reports the deadlock.
void Coroutines::hand_on() {
  auto next = std::ranges::find_if(members_, [](const Member& member) {
    return !member.has_ended && (member.is_ready == nullptr || (*member.is_ready)());
  });
  if (next == members_.end()) next = std::ranges::find(members_, false, &Member::has_ended);
  const std::scoped_lock lock(mutex_);
  running_ = static_cast<int>(next - members_.begin());
  turn_changed_.notify_all();
}

void Coroutines::await_turn(int number) {
  std::unique_lock lock(mutex_);
  turn_changed_.wait(lock, [&] { return running_ == number; });
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace tilejit::sim
