// Contexts, graphs and allocators of the real driver.
#include <bit>
#include <thread>
#include <tilejit/bundle.hpp>

#include "jit/kernels.hpp"
#include "jit/warmer.hpp"
#include "support/graph.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
using enum DType;

/// Takes a few nanoseconds a step, and then writes 2.
void converge_slowly(int start) {
  T::Tensor X("X", {1}, f32);
  T::Scalar steps("steps", i32);
  for (auto block : T::Kernel(1, {.threads = 32})) {
    auto value = T::alloc_var(f32, start);
    for ([[maybe_unused]] auto step : T::Serial(steps)) value = value * 0.5F + 1.0F;
    X(block) = value;
  }
}

struct RealGpu {
  TensorView floats_at(cuda::Address address, std::int64_t count) const {
    return {std::bit_cast<void*>(address), f32, {count}, device};
  }

  Device device = Device::open("cuda:0");
  const cuda::Gpu& gpu = *detail::Backend::of(device).gpu;
  cuda::ContextScope context{gpu};
  Function reverse = Jit("reverse", double_and_reverse)();
  Array x = device.upload(std::vector{1, 2, 3}, {3}, f32), y = device.upload(std::vector{0, 0, 0}, {3}, f32);
};

TEST_CASE("a download waits for launches in every context", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const RealGpu rig;
  const Function slow = Jit("slow", converge_slowly)(0);
  CUctx_st *green = nullptr, *own = nullptr;
  REQUIRE(call_driver("cuStreamGetCtx", new_green_stream(8), &green) == 0);
  REQUIRE(call_driver("cuCtxCreate_v2", &own, 0U, 0) == 0);
  REQUIRE(call_driver("cuCtxPopCurrent_v2", &own) == 0);
  const std::array contexts{rig.gpu.primary_context(), green, own};
  for (CUctx_st* launching : contexts) {
    for (CUctx_st* reading : contexts) {
      const Array value = rig.device.upload(std::vector{0}, {1}, f32);
      {
        const cuda::ContextScope scope(rig.gpu, launching);
        slow.on(new_stream())(value, 10'000'000);
      }
      const cuda::ContextScope scope(rig.gpu, reading);
      CHECK(value.download<float>()[0] == 2);
    }
  }
  REQUIRE(call_driver("cuCtxDestroy_v2", own) == 0);
  CHECK_NOTHROW(rig.device.synchronize());
}

TEST_CASE("sm_count is that of the stream's context", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const RealGpu rig;
  const Jit jit("count", [] {
    T::Tensor X("X", {1}, i32);
    for (auto block : T::Kernel(1)) X(block) = T::sm_count();
  });
  CUstream_st* const green = new_green_stream(16);
  CHECK(rig.device.traits(green).sm_count == 16);
  CHECK(jit().on(rig.device).on(green).apply()[0].download<int>()[0] == 16);
  CHECK(jit().on(rig.device).apply()[0].download<int>()[0] == rig.device.traits().sm_count);
}

TEST_CASE("a launch with a workspace goes on beside another thread's capture", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const RealGpu rig;
  const Function function = rig.reverse.on(new_stream());
  std::string error;
  const Graph graph(rig.device, [&](Stream /*stream*/) {
    std::jthread([&] {
      try {
        function(rig.x, rig.y);
      } catch (const Error& thrown) {
        error = thrown.what();
      }
    }).join();
  });
  CHECK(error.empty());
  CHECK(rig.y.download<int>() == std::vector{6, 4, 2});
}

TEST_CASE("a graph with a workspace can be cloned, nested and instantiated twice", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const RealGpu rig;
  void *clone = nullptr, *parent = nullptr, *node = nullptr;
  std::array<void*, 3> instances{};
  {
    const Graph graph(rig.device, [&](Stream stream) {
      rig.reverse.on(stream)(rig.x, rig.y);
      rig.reverse.on(stream)(rig.y, rig.x);
    });
    REQUIRE(call_driver("cuGraphClone", &clone, graph.handle()) == 0);
    REQUIRE(call_driver("cuGraphCreate", &parent, 0U) == 0);
    REQUIRE(call_driver("cuGraphAddChildGraphNode", &node, parent, nullptr, std::size_t{0}, graph.handle()) == 0);
    std::size_t next = 0;
    for (void* source : {graph.handle(), clone, parent}) {
      REQUIRE(call_driver("cuGraphInstantiateWithFlags", &instances[next++], source, 0ULL) == 0);
    }
  }
  for (void* graph : {clone, parent}) REQUIRE(call_driver("cuGraphDestroy", graph) == 0);
  for (void* instance : instances) {
    REQUIRE(call_driver("cuGraphLaunch", instance, nullptr) == 0);
    rig.device.synchronize();
    REQUIRE(call_driver("cuGraphExecDestroy", instance) == 0);
  }
  CHECK(rig.x.download<int>() == std::vector{64, 128, 192});
}

TEST_CASE("a destroyed graph gives its workspace back", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const RealGpu rig;
  constexpr int gibibyte = 1 << 30;
  const Jit jit("greedy", [] {
    const auto workspace = T::alloc_global({gibibyte}, u8);
    for (auto block : T::Kernel(1)) workspace(block) = 1;
  });
  const auto free_bytes = [] {
    std::size_t available = 0, total = 0;
    REQUIRE(call_driver("cuMemGetInfo_v2", &available, &total) == 0);
    return available;
  };
  const std::size_t before = free_bytes();
  for (int round = 0; round < 12; ++round) {
    Graph(rig.device, [&](Stream stream) { jit().on(rig.device).on(stream)(); }).replay();
    rig.device.synchronize();
  }
  CHECK(free_bytes() + std::size_t{6} * gibibyte > before);
}

TEST_CASE("a captured launch uses memory that its graph allocates", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const RealGpu rig;
  cuda::Address between = 0, workspace = 0;
  const Graph graph(rig.device, [&](Stream stream) {
    for (cuda::Address* address : {&between, &workspace}) {
      REQUIRE(call_driver("cuMemAllocAsync", address, std::size_t{256}, stream.handle()) == 0);
    }
    rig.reverse.on(stream)(rig.x, rig.floats_at(between, 3));
    rig.reverse.with_workspace(rig.floats_at(workspace, 64)).on(stream)(rig.floats_at(between, 3), rig.y);
    for (const cuda::Address address : {between, workspace})
      REQUIRE(call_driver("cuMemFreeAsync", address, stream.handle()) == 0);
  });
  graph.replay();
  CHECK(rig.y.download<int>() == std::vector{4, 8, 12});
  CHECK_THROWS_WITH(rig.reverse(rig.x, rig.floats_at(between, 3)), contains("argument Y is not in GPU memory"));
}

TEST_CASE("a view may span addresses that are reserved and only partly mapped", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const RealGpu rig;
  constexpr std::size_t page = 2 << 20;
  constexpr int page_floats = page / sizeof(float);
  const cuda::PoolProperties properties;  // CUmemAllocationProp begins the same, and the rest of both is zeros.
  const std::array read_and_write_on_device{1, 0, 3};
  cuda::Address start = 0, memory = 0;
  REQUIRE(call_driver("cuMemAddressReserve", &start, 3 * page, std::size_t{0}, 0ULL, 0ULL) == 0);
  REQUIRE(call_driver("cuMemCreate", &memory, page, &properties, 0ULL) == 0);
  REQUIRE(call_driver("cuMemMap", start + page, page, std::size_t{0}, memory, 0ULL) == 0);
  REQUIRE(call_driver("cuMemSetAccess", start + page, page, &read_and_write_on_device, std::size_t{1}) == 0);
  const Jit jit("middle", [] {
    T::Tensor cache("cache", {3 * page_floats}, f32);
    for (auto i : T::Kernel(3)) cache(page_floats + i) = i;
  });
  jit()(rig.floats_at(start, std::int64_t{3} * page_floats));
  rig.reverse(rig.floats_at(start + page, 3), rig.y);
  CHECK(rig.y.download<int>() == std::vector{4, 2, 0});
}

TEST_CASE("preloaded code starts without waiting for running kernels", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const RealGpu rig;
  const TemporaryFolder folder;
  const std::string path = folder.path() / "bundle", target = best_target(rig.gpu.capability()).name;
  detail::Warmer warmer;
  const Jit source("slow", converge_slowly, Runtime({.cache_dir = ""}));
  for (const int start : {0, 1}) warmer.warm({source(start), target});
  warmer.write_bundle(path, "");
  const Runtime runtime({.target = target, .bundle = path, .sealed = true});
  Bundle(runtime).preload(rig.device);

  const Jit jit("slow", converge_slowly, runtime);
  CUstream_st *const busy = new_stream(), *const serving = new_stream();
  jit(0).on(busy)(rig.x.view({1}, {1}), 200'000'000);
  jit(1).on(serving)(rig.y.view({1}, {1}), 40);
  REQUIRE(call_driver("cuStreamSynchronize", serving) == 0);
  constexpr int not_ready = 600;
  CHECK(call_driver("cuStreamQuery", busy) == not_ready);
  CHECK(rig.y.download<int>()[0] == 2);
}

}  // namespace
}  // namespace tilejit::test
