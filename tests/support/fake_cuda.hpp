// A driver and an NVRTC that run nothing, but refuse what the real ones refuse.
#pragma once
#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <string>

#include "runtime/driver/driver.hpp"
#include "support/process.hpp"

namespace tilejit::test {

/// What the fake driver writes into a `TensorMap`.
struct FakeMap {
  void* base;
  cuda::MapElement element;
  cuda::MapSwizzle swizzle;
  cuda::MapPromotion promotion;
  std::uint32_t rank;
  std::array<std::uint32_t, 5> box;
  std::array<std::uint64_t, 5> extents;
  std::array<std::uint64_t, 4> stride_bytes;
};

struct FakeLaunch {
  int device = -1;
  CUctx_st* context = nullptr;
  CUstream_st* stream = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  bool early_start = false;
  bool by_function = false;  ///< Not by its `CUkernel`.
};

/// Replaces the driver until the end of the scope. Devices 0 and 1 are sm_90, 2 is sm_80 and 3 is sm_75; their memory
/// is the host's.
class FakeDriver {
 public:
  static constexpr int sm_count = 132;
  static constexpr int blocks_per_sm = 2;
  static constexpr int l2_bytes = 1024;

  FakeDriver();
  FakeDriver(const FakeDriver&) = delete;
  FakeDriver& operator=(const FakeDriver&) = delete;
  ~FakeDriver();

  static CUctx_st* primary_context(int device);
  /// One that the program made for itself.
  static CUctx_st* own_context(int device);
  static CUstream_st* stream(int device);
  static CUctx_st* current_context();
  /// Of a new green context on device 0.
  static CUstream_st* green_stream(int sms, int largest_cluster = 8);
  static CUctx_st* context_of(CUstream_st* stream);

  /// Addresses of device 0 that nothing is mapped at, until the driver is gone. It knows only of `reserved` ones.
  static void* unmapped_memory(std::size_t bytes, bool reserved);
  /// Destroys what was captured from `captured`.
  void destroy_graph();
  /// Whether a launch may still be running, because nothing has waited for its context.
  static bool is_busy();

  std::function<void(const FakeLaunch&, void** parameters)> on_launch;
  std::atomic<int> launches;
  std::atomic<int> graph_launches;
  std::atomic<int> maps_encoded;
  std::atomic<int> libraries_loaded;
  std::atomic<int> libraries_unloaded;
  std::atomic<int> stream_allocations;
  std::atomic<int> live_allocations;
  std::atomic<int> capture_breaks;  ///< Calls that aren't allowed during a graph capture.
  std::atomic<int> context_queries;
  std::atomic<int> flushes;  ///< Fills of more than the L2 cache with zeros.
  std::atomic<int> live_events;
  int resident_clusters = 60;
  double clock_us = 0;              ///< What events read. A kernel takes the time that `on_launch` adds.
  CUstream_st* captured = nullptr;  ///< In the global mode.
  std::atomic<int> allocation_nodes;
  std::atomic<std::uint64_t> kept_by_pool;  ///< The release threshold of the pool that was last allocated from.

 private:
  ScopedVariable best_target_{"TILEJIT_ARCH", nullptr};  ///< A choice for the real GPU doesn't concern these.
};

/// Replaces NVRTC until the end of the scope. A "cubin" is its source.
class FakeNvrtc {
 public:
  FakeNvrtc();
  FakeNvrtc(const FakeNvrtc&) = delete;
  FakeNvrtc& operator=(const FakeNvrtc&) = delete;
  ~FakeNvrtc();

  std::array<int, 2> version{13, 0};
  std::chrono::milliseconds delay{0};
  std::atomic<int> failures;  ///< So many of the next compiles fail.
  std::atomic<int> started;
  std::atomic<int> finished;
  std::vector<std::string> logs{"the fake's log"};  ///< Of each compile in turn; the last one repeats.
  std::string options;                              ///< Of the last compile, each followed by a space.
};

}  // namespace tilejit::test
