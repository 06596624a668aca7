// Green contexts, the program's own contexts, graphs and memory that isn't there yet, with a fake driver.
#include <thread>

#include "jit/kernels.hpp"
#include "support/fake_cuda.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
using enum DType;

/// `blocks` clusters sum a row each.
void clustered_sums(int blocks, int cluster) {
  T::Tensor X("X", {1024}, f32), Y("Y", {1024}, f32);
  for (auto [rank, row] : T::Kernel(cluster, blocks, {.cluster = cluster})) {
    auto part = T::alloc_fragment({128}, f32), sum = T::alloc_fragment({1}, f32);
    T::copy(X(rank * 128), part);
    T::reduce_sum(part, sum, {.cluster = true});
    T::If(rank == 0, [&, row = row] { T::copy(sum, Y(row)); });
  }
}

struct FakeContexts {
  FakeContexts() {
    driver.on_launch = [this](const FakeLaunch& launch, void** /*parameters*/) { blocks = launch.blocks; };
  }

  unsigned blocks_of(const Function& function, Stream stream) {
    function.on(stream)(x, y);
    return blocks;
  }

  Jit limited_sums() const {
    return {"sums",
            clustered_sums,
            {ParameterDeclaration("blocks", &GpuTraits::sm_count).limited_by(ContextLimit::sm_count),
             ParameterDeclaration("cluster").limited_by(ContextLimit::cluster)},
            runtime};
  }

  FakeDriver driver;
  FakeNvrtc nvrtc;
  Runtime runtime{{.cache_dir = "", .target = ""}};
  Device device = Device::open("cuda:0");
  Array x = device.empty({1024}, f32), y = device.empty({1024}, f32);
  Function reverse = Jit("reverse", double_and_reverse, runtime)();
  unsigned blocks = 0;
};

TEST_CASE_METHOD(FakeContexts, "an array waits for launches in every context, whichever is current") {
  CUctx_st* const green = FakeDriver::context_of(FakeDriver::green_stream(8));
  const std::array contexts{FakeDriver::primary_context(0), FakeDriver::own_context(0), green};
  const auto in = [&](CUctx_st* context, const std::function<void()>& work) {
    cuda::driver().push_context(context);
    work();
    cuda::driver().pop_context(&context);
  };
  const std::array<std::function<void()>, 3> waits{[&] { y.download<float>(); }, [&] { device.synchronize(); },
                                                   [&] { x.assign(std::vector<float>(1024)); }};
  for (CUctx_st* launching : contexts) {
    for (CUctx_st* waiting : contexts) {
      for (const auto& wait : waits) {
        in(launching, [&] { reverse(x, y); });
        REQUIRE(FakeDriver::is_busy());
        in(waiting, wait);
        CHECK_FALSE(FakeDriver::is_busy());
      }
    }
  }
  CHECK(driver.live_events == 0);
}

TEST_CASE_METHOD(FakeContexts, "grids fit the stream's context, whichever context loaded the code") {
  const Jit jit(
      "copy",
      [](bool persistent) {
        T::Tensor X("X", {1024}, f32), Y("Y", {1024}, f32);
        if (persistent) {
          for (auto i : T::Persistent(1024)) Y(i) = X(i);
        } else {
          for (auto i : T::Kernel(T::sm_count())) Y(i) = X(i);
        }
      },
      runtime);
  CUstream_st* const green = FakeDriver::green_stream(120);
  cuda::driver().push_context(FakeDriver::context_of(FakeDriver::green_stream(8)));
  for (const int per_sm : {1, FakeDriver::blocks_per_sm}) {
    const Function function = jit(per_sm > 1);
    CHECK(blocks_of(function, {}) == 8U * per_sm);
    CHECK(blocks_of(function, green) == 120U * per_sm);
    CHECK(blocks_of(function, FakeDriver::stream(0)) == 132U * per_sm);
  }
  CHECK(device.traits(green).sm_count == 120);
  CHECK(device.traits().sm_count == 132);
}

TEST_CASE_METHOD(FakeContexts, "limited parameters follow a green context") {
  const Jit jit = limited_sums();
  CUstream_st *const large = FakeDriver::green_stream(16), *const scattered = FakeDriver::green_stream(16, 2);
  for (int round = 0; round < 2; ++round) {
    CHECK(blocks_of(jit(132, 8), large) == 16 * 8);
    CHECK(blocks_of(jit(132, 8), scattered) == 16);
    CHECK(blocks_of(jit(132, 2), scattered) == 16 * 2);
    CHECK(blocks_of(jit(4, 8), scattered) == 4);
    CHECK(blocks_of(jit(132, 8), {}) == 132 * 8);
  }
}

TEST_CASE_METHOD(FakeContexts, "other parameters stay, and clusters that don't fit are explained") {
  const Jit jit("sums", clustered_sums, {{"blocks", &GpuTraits::sm_count}, "cluster"}, runtime);
  CHECK(blocks_of(jit(132, 8), FakeDriver::green_stream(16)) == 132 * 8);
  CHECK_THROWS_WITH(blocks_of(jit(132, 8), FakeDriver::green_stream(16, 2)),
                    contains("green context of 16 SMs has no room for its clusters"));
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(FakeContexts, "a sealed runtime serves a green context with the code that it has") {
  const TemporaryFolder cache;
  runtime.configure({.cache_dir = cache.path(), .target = ""});
  const Jit jit = limited_sums();
  jit(132, 8).compile("sm_90a");
  runtime.configure({.cache_dir = cache.path(), .target = "", .sealed = true});
  CHECK(blocks_of(jit(132, 8), FakeDriver::green_stream(16)) == 132 * 8);
}

TEST_CASE_METHOD(FakeContexts, "a fallback stands in for clusters that don't fit") {
  const Jit jit = limited_sums(), patient = jit.with_fallback(jit(3, 1));
  CHECK(blocks_of(patient(132, 8), {}) == 3);
  wait_for_background();
  CHECK(blocks_of(patient(132, 8), {}) == 132 * 8);
  CHECK(blocks_of(patient(132, 8), FakeDriver::green_stream(16, 2)) == 3);
}

TEST_CASE_METHOD(FakeContexts, "a workspace leaves another thread's capture alone") {
  const int breaks = driver.capture_breaks, live = driver.live_allocations;
  driver.captured = FakeDriver::green_stream(8);
  std::jthread([&] { reverse.on(FakeDriver::stream(0))(x, y); }).join();
  CHECK(driver.launches == 2);
  CHECK(driver.capture_breaks == breaks);
  CHECK(driver.live_allocations == live);
}

TEST_CASE_METHOD(FakeContexts, "a graph owns its workspace, and has no allocation nodes") {
  const int live = driver.live_allocations;
  const Function captured = reverse.on(FakeDriver::stream(0));
  for (int graph = 0; graph < 2; ++graph) {
    const int breaks = driver.capture_breaks;
    driver.captured = FakeDriver::stream(0);
    for (int layer = 0; layer < 32; ++layer) captured(x.view({512}, {1}), y.view({512}, {1}));
    CHECK(driver.live_allocations == live + 1);
    captured(x, y);
    CHECK(driver.live_allocations == live + 2);
    CHECK(driver.allocation_nodes == 0);
    CHECK(driver.capture_breaks == breaks);
    driver.destroy_graph();
  }
  device.synchronize();
  CHECK(driver.live_allocations == live);
}

TEST_CASE_METHOD(FakeContexts, "memory that isn't allocated yet serves only a captured launch") {
  const TensorView later(FakeDriver::unmapped_memory(4096, false), f32, {1024}, device);
  const Function function = reverse.on(FakeDriver::stream(0));
  CHECK_THROWS_WITH(function(x, later), contains("argument Y is not in GPU memory; it has been freed"));
  CHECK_THROWS_WITH(function.with_workspace(later)(x, y), contains("the workspace is not in GPU memory"));
  CHECK(driver.launches == 0);

  driver.captured = FakeDriver::stream(0);
  function(x, later);
  function.with_workspace(later)(x, y);
  CHECK(driver.launches == 4);
  std::vector<float> host(1024);
  CHECK_THROWS_WITH(function(x, TensorView(host.data(), f32, {1024}, device)), contains("copy a host tensor"));
  driver.destroy_graph();
  device.synchronize();
}

TEST_CASE_METHOD(FakeContexts, "reserved addresses needn't be mapped") {
  void* const cache = FakeDriver::unmapped_memory(4096, true);
  reverse(x, TensorView(cache, f32, {1024}, device));
  CHECK(driver.launches == 2);
  CHECK_THAT(TensorView(cache, f32, {1025}, device).fault(), contains("reaches past the end"));
}

}  // namespace
}  // namespace tilejit::test
