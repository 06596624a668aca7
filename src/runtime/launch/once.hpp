#pragma once
#include <atomic>
#include <mutex>
#include <optional>

#include "runtime/driver/compile_scope.hpp"

namespace tilejit::detail {

/// A value that one thread makes while the others wait. If making it throws, the next to ask tries again.
template <class T>
class Once {
 public:
  /// Null until it has been made.
  const T* peek() const { return ready_.load(std::memory_order_acquire) ? &*value_ : nullptr; }

  template <class Make>
  const T& get(Make make) {
    if (const T* value = peek()) return *value;
    const cuda::CompileScope scope;  // A forked child must not inherit the lock.
    const std::scoped_lock lock(mutex_);
    if (!value_) {
      value_.emplace(make());
      ready_.store(true, std::memory_order_release);
    }
    return *value_;
  }

 private:
  std::atomic<bool> ready_;
  std::mutex mutex_;
  std::optional<T> value_;
};

}  // namespace tilejit::detail
