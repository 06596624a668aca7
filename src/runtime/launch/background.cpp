#include "runtime/launch/background.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <tilejit/compilation.hpp>

#include "base/error.hpp"
#include "runtime/driver/compile_scope.hpp"

namespace tilejit {
namespace detail {
namespace {

struct Task {
  std::function<void()> work, done;
};

/// Its threads are detached and never end: `exit` and `fork` wait only for the tasks that have begun.
class Pool {
 public:
  static Pool& instance() {
    return *cuda::made_once([] {
      static Pool* const made = new Pool;
      pthread_atfork(nullptr, nullptr, [] { made->restart_in_child(); });
      return made;
    });
  }

  // Further threads are started by the first, since that takes longer than a caller should wait.
  void add(Task task) {
    const cuda::CompileScope scope;
    const std::scoped_lock lock(mutex_);
    if (threads_ == 0 && !start_thread()) fail("can't start a thread for compiling in the background.");
    queue_.push_back(std::move(task));
    added_.notify_one();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] { return queue_.empty() && running_ == 0; });
  }

 private:
  /// Half of the cores that this process may use, leaving the rest to whatever it serves.
  static int most_threads() {
    cpu_set_t cores{};
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::clamp(CPU_COUNT(&cores) / 2, 1, 8) : 1;
  }

  /// The thread takes none of the program's signals.
  bool start_thread() {
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_t thread{};
    const auto run = [](void* pool) -> void* { static_cast<Pool*>(pool)->serve(); };
    const bool started = pthread_create(&thread, nullptr, run, this) == 0;
    pthread_sigmask(SIG_SETMASK, &old, nullptr);
    if (!started) return false;
    const sched_param no_priority{};
    pthread_setschedparam(thread, SCHED_BATCH, &no_priority);  // Waking it must not take the core from the caller.
    pthread_detach(thread);
    ++threads_;
    return true;
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "tilejit");
    for (;;) {
      {
        std::unique_lock lock(mutex_);
        added_.wait(lock, [&] { return !queue_.empty(); });
      }
      const cuda::CompileScope scope;  // The queue changes only within one, so a forked child finds it whole.
      if (!run_next()) continue;
      const std::scoped_lock lock(mutex_);
      --running_;
      finished_.notify_all();
    }
  }

  bool run_next() {
    std::unique_lock lock(mutex_);
    if (queue_.empty()) return false;
    const Task task = std::move(queue_.front());
    queue_.pop_front();
    const bool needs_another = ++running_ == threads_ && threads_ < most_threads_;
    lock.unlock();
    if (needs_another) start_thread();
    if (!cuda::CompileScope::too_late()) task.work();
    if (task.done) task.done();
    return true;
  }

  void restart_in_child() {
    const std::deque<Task> dropped = std::move(queue_);
    std::construct_at(this);  // Its locks may be held by threads that are gone.
    for (const Task& task : dropped) {
      if (task.done) task.done();
    }
  }

  std::mutex mutex_;
  std::condition_variable added_, finished_;
  std::deque<Task> queue_;
  int most_threads_ = most_threads();
  std::atomic<int> threads_;
  int running_ = 0;
};

}  // namespace

void run_in_background(std::function<void()> work, std::function<void()> done) {
  Pool::instance().add({std::move(work), std::move(done)});
}

}  // namespace detail

void wait_for_background() { detail::Pool::instance().wait(); }

}  // namespace tilejit
