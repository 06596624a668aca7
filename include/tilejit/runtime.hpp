#pragma once
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace tilejit {

namespace detail {
class Engine;
}  // namespace detail

struct RuntimeOptions {
  /// The disk cache's folder; "" for no disk cache. Unset: `TILEJIT_CACHE_DIR`, else `tilejit` in the user's cache.
  std::optional<std::string> cache_dir;
  /// Beyond this many bytes, the entries used longest ago are removed.
  std::uint64_t cache_limit = std::uint64_t{1} << 30;
  /// What GPU launches compile for, such as "sm_90"; "" for the device's best. Unset: `TILEJIT_ARCH`.
  std::optional<std::string> target;
  /// Decides the order in which the simulator runs threads.
  std::uint64_t simulator_seed = 0;
  /// A bundle's file, which is asked for code before the disk cache; "" for none. Unset: `TILEJIT_BUNDLE`.
  std::optional<std::string> bundle;
  /// Never compiles: code that isn't in the bundle, or without one in the disk cache, is an error.
  /// Unset: `TILEJIT_SEALED`.
  std::optional<bool> sealed;
  /// A file that lists, for `tilejit warm`, the code that is used; "" for none. Unset: `TILEJIT_RECORD`.
  std::optional<std::string> record;
};

/// Counts and times since the runtime was made. Times add up over threads.
struct Stats {
  std::uint64_t compiles = 0;     ///< Cubins that NVRTC built.
  std::uint64_t disk_hits = 0;    ///< Cubins read from the disk cache.
  std::uint64_t memory_hits = 0;  ///< Launches and `compile` calls whose code was already in memory.
  std::chrono::duration<double> trace_time{};
  std::chrono::duration<double> lower_time{};  ///< Lowering and printing.
  std::chrono::duration<double> nvrtc_time{};
  std::chrono::duration<double> disk_time{};  ///< Hashing the program, and reading and writing the cache.
  std::uint64_t bundle_hits = 0;              ///< Cubins taken from a bundle.
  std::uint64_t fallbacks = 0;                ///< Launches that ran a fallback.
  std::uint64_t loaded_bytes = 0;             ///< Of the cubins that are on GPUs now.
};

/// Settings and statistics that several `Jit`s share. Thread-safe; copies are the same runtime.
class Runtime {
 public:
  explicit Runtime(RuntimeOptions options = {});

  /// The one that a `Jit` uses unless given another.
  static Runtime global();

  RuntimeOptions options() const;
  /// Applies to every later call, also of functions that have already run. Reads the bundle, if the options name one.
  void configure(RuntimeOptions options) const;

  Stats stats() const;

  /// Waits for the GPUs, and takes all of this runtime's code off them; later launches load what they need again. No
  /// other thread may be launching it, and no graph that holds it may be launched again.
  void unload() const;

 private:
  friend class detail::Engine;
  std::shared_ptr<detail::Engine> engine_;
};

/// The global runtime's statistics.
Stats stats();

}  // namespace tilejit
