#pragma once
#include <atomic>
#include <mutex>

namespace tilejit::cuda {

/// Marks work that `fork` and `exit` wait for. Scopes may nest.
///
/// A child forked during a compile inherits locks that nobody will release, and a compile that runs while NVRTC's
/// statics are destroyed crashes.
class CompileScope {
 public:
  CompileScope();
  CompileScope(const CompileScope&) = delete;
  CompileScope& operator=(const CompileScope&) = delete;
  ~CompileScope();

  /// Whether this thread's outermost scope began after `exit` had stopped waiting for new ones.
  static bool too_late();

  /// Call after NVRTC has run, and so has made its statics: an `exit` from any thread then waits before they die.
  static void outlive_nvrtc();
};

/// Holds a mutex, and keeps `fork` from copying it while it is held.
class ForkSafeLock {
 public:
  explicit ForkSafeLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  CompileScope scope_;
  std::scoped_lock<std::mutex> lock_;
};

/// The result of the first successful call of the lambda `make`, which is never destroyed. A plain static's guard would
/// stay locked in a child that is forked meanwhile.
template <class Make>
auto& made_once(Make make) {
  using Value = decltype(make());
  static constinit std::atomic<Value*> ready;
  if (Value* known = ready.load(std::memory_order_acquire)) return *known;
  const CompileScope scope;
  static auto* const value = new Value(make());
  ready.store(value, std::memory_order_release);
  return *value;
}

}  // namespace tilejit::cuda
