#include <tilejit/graph.hpp>

#include "runtime/launch/backend.hpp"
#include "runtime/launch/graph_work.hpp"

namespace tilejit {
namespace {

/// Null for a CPU device.
const cuda::Gpu* gpu_of(Device device) {
  const std::optional<cuda::Gpu>& gpu = detail::Backend::of(device).gpu;
  return gpu ? &*gpu : nullptr;
}

std::shared_ptr<CUgraph_st> capture(const cuda::Driver& driver, Stream stream,
                                    const std::function<void(Stream)>& work) {
  driver.check(driver.begin_capture(stream.handle(), cuda::CaptureMode::this_thread), "start to capture a graph");
  CUgraph_st* graph = nullptr;
  try {
    const detail::GraphWork running;
    work(stream);
  } catch (...) {
    // The stream is of no use until its capture has ended.
    if (driver.end_capture(stream.handle(), &graph) == cuda::Status::success) driver.destroy_graph(graph);
    throw;
  }
  driver.check(driver.end_capture(stream.handle(), &graph), "capture a graph");
  return {graph, driver.destroy_graph};
}

}  // namespace

OwnedStream::OwnedStream(Device device) : device_(device) {
  const cuda::Gpu* const gpu = gpu_of(device);
  if (gpu == nullptr) {
    static char unused;  // Any handle but null, so that a forgotten stream shows on a CPU too.
    handle_ = {reinterpret_cast<CUstream_st*>(&unused), [](CUstream_st* /*stream*/) {}};
    return;
  }
  const cuda::ContextScope scope(*gpu, gpu->primary_context());
  handle_ = cuda::new_stream(gpu->driver());
}

void OwnedStream::synchronize() const {
  if (const cuda::Gpu* const gpu = gpu_of(device_))
    gpu->driver().check(gpu->driver().synchronize_stream(handle_.get()), "finish the stream's work");
}

CapturedGraph::CapturedGraph(const OwnedStream& stream, std::function<void(Stream)> work) {
  const cuda::Gpu* const gpu = gpu_of(stream.device());
  if (gpu == nullptr) {
    launch_ = [stream, work = std::move(work)] {
      const detail::GraphWork running;
      work(stream);
    };
    return;
  }
  const cuda::Driver& driver = gpu->driver();
  const cuda::ContextScope scope(*gpu, gpu->primary_context());
  const std::shared_ptr<CUgraph_st> graph = capture(driver, stream, work);
  CUgraphExec_st* handle = nullptr;
  driver.check(driver.instantiate_graph(&handle, graph.get(), 0), "instantiate a graph");
  launch_ = [gpu, stream, work = std::move(work), graph,
             instance = std::shared_ptr<CUgraphExec_st>(handle, driver.destroy_graph_instance)] {
    const cuda::ContextScope launching(*gpu, gpu->primary_context());
    gpu->driver().check(gpu->driver().launch_graph(instance.get(), Stream(stream).handle()), "launch a graph");
  };
}

}  // namespace tilejit
