// CUDA graphs, for tests that have a GPU.
#pragma once
#include <functional>

#include "runtime/driver/shared_library.hpp"
#include "runtime/launch/backend.hpp"
#include "support/test.hpp"

namespace tilejit::test {

template <class... Arguments>
int call_driver(const char* symbol, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(cuda::open_library("libcuda.so.1"), symbol))(arguments...);
}

/// Of the current context.
inline CUstream_st* new_stream() {
  CUstream_st* stream = nullptr;
  REQUIRE(call_driver("cuStreamCreate", &stream, cuda::non_blocking_stream) == 0);
  return stream;
}

/// Of a new green context on cuda:0. Scattered SMs have room only for small clusters.
inline CUstream_st* new_green_stream(unsigned sms, bool scattered = false) {
  constexpr unsigned with_default_stream = 1;
  alignas(8) cuda::SmResource all{}, part{};
  unsigned groups = 1;
  void *description = nullptr, *green = nullptr;
  CUstream_st* stream = nullptr;
  REQUIRE(call_driver("cuDeviceGetDevResource", 0, &all, cuda::ResourceType::sms) == 0);
  REQUIRE(call_driver("cuDevSmResourceSplitByCount", &part, &groups, &all, nullptr, scattered ? 1U : 0U, sms) == 0);
  REQUIRE(call_driver("cuDevResourceGenerateDesc", &description, &part, 1U) == 0);
  REQUIRE(call_driver("cuGreenCtxCreate", &green, description, 0, with_default_stream) == 0);
  REQUIRE(call_driver("cuGreenCtxStreamCreate", &stream, green, cuda::non_blocking_stream, 0) == 0);
  return stream;
}

/// What `work` launches on a side stream, captured in the strictest mode.
class Graph {
 public:
  /// Takes over `stream`, if one is given.
  Graph(Device device, const std::function<void(Stream)>& work, CUstream_st* stream = nullptr)
      : context_(*detail::Backend::of(device).gpu), stream_(stream != nullptr ? stream : new_stream()) {
    constexpr unsigned global_mode = 0;
    REQUIRE(call_driver("cuStreamBeginCapture_v2", stream_, global_mode) == 0);
    CHECK_NOTHROW(work(stream_));
    REQUIRE(call_driver("cuStreamEndCapture", stream_, &graph_) == 0);
    REQUIRE(call_driver("cuGraphInstantiateWithFlags", &executable_, graph_, 0ULL) == 0);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    call_driver("cuGraphExecDestroy", executable_);
    call_driver("cuGraphDestroy", graph_);
    call_driver("cuStreamDestroy_v2", stream_);
  }

  void* handle() const { return graph_; }
  void replay() const { REQUIRE(call_driver("cuGraphLaunch", executable_, stream_) == 0); }

 private:
  cuda::ContextScope context_;
  CUstream_st* stream_;
  void* graph_ = nullptr;
  void* executable_ = nullptr;
};

}  // namespace tilejit::test
