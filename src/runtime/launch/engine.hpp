#pragma once
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <tilejit/runtime.hpp>

#include "runtime/driver/gpu.hpp"
#include "runtime/launch/loaded_code.hpp"
#include "runtime/launch/sources.hpp"
#include "target/target.hpp"

namespace tilejit::detail {

class Counter {
 public:
  void add(std::uint64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_;
};

/// Runs `work`, adds the nanoseconds that it took to `total`, and returns its result.
template <class Work>
auto timed(Counter& total, Work work) {
  using Clock = std::chrono::steady_clock;
  struct Timer {
    ~Timer() { total->add(static_cast<std::uint64_t>(std::chrono::nanoseconds(Clock::now() - start).count())); }
    Counter* total;
    Clock::time_point start;
  };
  const Timer timer{&total, Clock::now()};
  return work();
}

/// What a `Runtime` stands for. It reads the environment when it first needs to, not while globals are constructed.
class Engine {
 public:
  explicit Engine(RuntimeOptions options) { configure(std::move(options)); }

  static const std::shared_ptr<Engine>& of(const Runtime& runtime) { return runtime.engine_; }

  RuntimeOptions options() const;
  void configure(RuntimeOptions options);

  /// Changes with the options, so that what was decided under older ones is no longer found.
  std::uint64_t generation() const { return generation_.value(); }

  /// Throws if the chosen target can't run there.
  Target target_for(const cuda::Gpu& gpu) const;

  /// Throws if the bundle can't be read.
  std::shared_ptr<const Sources> sources();

  void unload();

  LoadedCode loaded;
  Counter compiles, disk_hits, memory_hits, bundle_hits, fallbacks;
  Counter trace_time, lower_time, nvrtc_time, disk_time;

 private:
  mutable std::mutex mutex_;
  RuntimeOptions options_;
  std::shared_ptr<Once<std::shared_ptr<const Sources>>> sources_;
  Counter generation_;
};

}  // namespace tilejit::detail
