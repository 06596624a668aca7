#pragma once
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

namespace tilejit::sim {

/// Each has a thread for its stack, but only one runs at a time: the first that can, until it must wait.
class Coroutines {
 public:
  /// Calls `body` with each number below `count`. Throws what the first of them throws.
  void run(int count, const std::function<void(int)>& body);

  int running() const { return running_; }

  /// Lets the others run until `is_ready` holds. False if they have all ended or wait in vain too.
  [[nodiscard]] bool await(const std::function<bool()>& is_ready);

 private:
  struct Member {
    bool has_ended = false;
    const std::function<bool()>* is_ready = nullptr;
  };

  void run_member(int number, const std::function<void(int)>& body);
  void hand_on();
  void await_turn(int number);

  std::vector<Member> members_;
  std::exception_ptr failure_;  ///< Once it is set, each unwinds in its turn.
  std::mutex mutex_;
  std::condition_variable turn_changed_;
  int running_ = 0;
};

}  // namespace tilejit::sim
