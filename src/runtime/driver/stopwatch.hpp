#pragma once
#include <functional>
#include <memory>
#include <vector>

#include "runtime/driver/gpu.hpp"

namespace tilejit::cuda {

/// Times work on one stream, by the GPU's clock and from a cold L2 cache. Needs a `ContextScope` for its whole life.
class Stopwatch {
 public:
  Stopwatch(const Gpu& gpu, CUstream_st* stream);

  /// Queues a flush, and what `launch` launches between two events.
  void time(const std::function<void()>& launch);

  /// Waits, and gives the microseconds of each `time` since the last `collect`.
  std::vector<double> collect();

 private:
  void record();

  const Gpu* gpu_;
  CUstream_st* stream_;
  std::size_t flush_bytes_;
  std::shared_ptr<void> flush_memory_;
  std::vector<std::shared_ptr<CUevent_st>> events_;  ///< A start, an end, a start...
};

}  // namespace tilejit::cuda
