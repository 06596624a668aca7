#pragma once
#include <utility>

namespace tilejit::detail {

/// Lives while this thread runs the work of a `CapturedGraph`, which a launch on the null stream would escape.
class GraphWork {
 public:
  GraphWork() = default;
  GraphWork(const GraphWork&) = delete;
  GraphWork& operator=(const GraphWork&) = delete;
  ~GraphWork() { is_running_ = was_running_; }

  static bool is_running() { return is_running_; }

 private:
  static inline constinit thread_local bool is_running_ = false;
  bool was_running_ = std::exchange(is_running_, true);
};

}  // namespace tilejit::detail
