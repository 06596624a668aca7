// A stream and a CUDA graph, for programs that make no CUDA call of their own.
#pragma once
#include <functional>
#include <memory>
#include <tilejit/device.hpp>

namespace tilejit {

/// A stream of the device's primary context, which doesn't wait for the null stream. Copies share it.
class OwnedStream {
 public:
  explicit OwnedStream(Device device);

  operator Stream() const { return handle_.get(); }
  Device device() const { return device_; }
  /// Waits for this stream alone, and throws if a kernel failed.
  void synchronize() const;

 private:
  Device device_;
  std::shared_ptr<CUstream_st> handle_;
};

/// Launches that are recorded once, and replayed by one call. Their addresses, shapes and scalars are fixed, so what
/// changes must be in tensors. Copies share it.
class CapturedGraph {
 public:
  /// Records, and compiles, what `work` launches on the stream that it is given. Nothing runs yet. The graph keeps
  /// `work` and what that holds. A CPU device calls it at each launch instead, so what it refers to must live as long.
  CapturedGraph(const OwnedStream& stream, std::function<void(Stream)> work);

  /// On that stream, without waiting.
  void launch() const { launch_(); }

 private:
  std::function<void()> launch_;
};

}  // namespace tilejit
