#include "runtime/driver/stopwatch.hpp"

namespace tilejit::cuda {

// Twice the cache would flush it. The rest keeps the GPU busy until the host has queued the launch, whose cost on the
// host then stays out of the time.
Stopwatch::Stopwatch(const Gpu& gpu, CUstream_st* stream)
    : gpu_(&gpu),
      stream_(stream),
      flush_bytes_(4 * gpu.l2_bytes()),
      flush_memory_(gpu.allocate(flush_bytes_), [owner = &gpu](void* memory) { owner->free(memory); }) {}

void Stopwatch::time(const std::function<void()>& launch) {
  gpu_->fill(flush_memory_.get(), 0, flush_bytes_, stream_);
  record();
  launch();
  record();
}

void Stopwatch::record() {
  const Driver& driver = gpu_->driver();
  CUevent_st* event = nullptr;
  driver.check(driver.create_event(&event, 0), "create an event");
  events_.emplace_back(event, driver.destroy_event);
  driver.check(driver.record_event(event, stream_), "record an event");
}

std::vector<double> Stopwatch::collect() {
  gpu_->synchronize();
  const Driver& driver = gpu_->driver();
  std::vector<double> times;
  for (std::size_t i = 0; i + 1 < events_.size(); i += 2) {
    float milliseconds = 0;
    driver.check(driver.elapsed_time(&milliseconds, events_[i].get(), events_[i + 1].get()), "read an event's time");
    times.push_back(1000.0 * milliseconds);
  }
  events_.clear();
  return times;
}

}  // namespace tilejit::cuda
