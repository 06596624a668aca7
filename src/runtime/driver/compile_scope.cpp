#include "runtime/driver/compile_scope.hpp"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>

namespace tilejit::cuda {
namespace {

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int active = 0;   ///< Threads in a scope that is waited for.
  int forking = 0;  ///< Threads that are forking; no scope begins until they are done.
  bool exiting = false;
};

thread_local int depth = 0;
thread_local bool late = false;

Gate& gate();

/// A thread inside a scope can't wait: the others may be waiting for its result.
bool can_proceed() { return depth > 0 || gate().active == 0; }

void before_fork() {
  std::unique_lock lock(gate().mutex);
  ++gate().forking;
  gate().changed.wait(lock, can_proceed);
}

void after_fork_in_parent() {
  const std::scoped_lock lock(gate().mutex);
  --gate().forking;
  gate().changed.notify_all();
}

void after_fork_in_child() {
  std::construct_at(&gate())->active = depth > 0 && !late ? 1 : 0;  // The old one may list threads that are gone.
}

void before_exit() {
  std::unique_lock lock(gate().mutex);
  gate().exiting = true;
  gate().changed.wait(lock, can_proceed);
}

Gate& gate() {
  static Gate* const instance = [] {
    auto* made = new Gate;  // Never destroyed: other threads use it while the process exits.
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return made;
  }();
  return *instance;
}

/// The main thread's thread-locals die before any static or exit handler, even those of a first, unfinished compile.
struct MainThreadWatch {
  ~MainThreadWatch() { before_exit(); }
};

[[gnu::constructor]] void watch_process() {
  gate();  // Before any thread can fork in the middle of making it.
  if (gettid() == getpid()) {
    thread_local const MainThreadWatch watch;
  }
}

}  // namespace

CompileScope::CompileScope() {
  if (depth++ > 0) return;
  std::unique_lock lock(gate().mutex);
  gate().changed.wait(lock, [] { return gate().forking == 0; });
  late = gate().exiting;
  if (!late) ++gate().active;
}

CompileScope::~CompileScope() {
  if (--depth > 0 || late) return;
  const std::scoped_lock lock(gate().mutex);
  --gate().active;
  gate().changed.notify_all();
}

bool CompileScope::too_late() { return late; }

void CompileScope::outlive_nvrtc() { [[maybe_unused]] static const int registered = std::atexit(before_exit); }

}  // namespace tilejit::cuda
