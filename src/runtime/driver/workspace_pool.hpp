// The memory of `alloc_global` where the caller gives none. Everything here needs a current context.
#pragma once
#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include "runtime/driver/driver.hpp"

namespace tilejit::cuda {

/// One GPU's workspaces. The default pool won't do: it gives its memory back at every synchronisation, so that the next
/// launch has to map it again, and its settings are the program's.
class WorkspacePool {
 public:
  WorkspacePool(const Driver& driver, int device) : driver_(&driver), device_(device) {}

  /// Frees the workspaces of graphs that no longer exist.
  void reclaim();

 private:
  friend class WorkspaceLease;

  /// Launches that follow each other in a graph. The per-thread stream has the same handle on all threads.
  struct Sequence {
    std::uint64_t capture;
    CUstream_st* stream;
    std::thread::id thread;
    bool operator==(const Sequence&) const = default;
  };

  /// Lives as long as a graph, its clones and their instances do.
  struct GraphBlock {
    WorkspacePool* pool = nullptr;
    Sequence users{};
    std::size_t bytes = 0;
    Address address = 0;
    std::atomic<bool> abandoned = false;
  };

  Address allocate(std::size_t bytes, CUstream_st* stream);
  Address allocate_for_graph(std::size_t bytes, const Sequence& users, CUgraph_st* graph);

  const Driver* driver_;
  int device_;
  std::once_flag created_;
  CUmemPoolHandle_st* handle_ = nullptr;
  std::mutex mutex_;
  std::list<GraphBlock> blocks_;
  std::atomic<bool> has_abandoned_ = false;
};

/// Lets this thread make calls that a graph capture in the global mode, on any thread, would forbid.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) : driver_(&driver) { driver.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver_->exchange_capture_mode(&mode_); }

 private:
  const Driver* driver_;
  CaptureMode mode_ = CaptureMode::relaxed;
};

/// A workspace for what is launched on `stream` within the scope. It is allocated and freed in stream order, except
/// under capture: a graph with allocation nodes can't be cloned, nested or instantiated twice, so it owns the memory
/// instead.
class WorkspaceLease {
 public:
  WorkspaceLease(WorkspacePool& pool, std::size_t bytes, CUstream_st* stream);
  WorkspaceLease(const WorkspaceLease&) = delete;
  WorkspaceLease& operator=(const WorkspaceLease&) = delete;
  ~WorkspaceLease();

  void* data() const;

 private:
  RelaxedCapture relaxed_;
  const Driver* driver_;
  CUstream_st* stream_;
  CaptureStatus capture_ = CaptureStatus::none;
  Address address_ = 0;
};

}  // namespace tilejit::cuda
