#include "jit/kernels.hpp"
#include "support/fake_cuda.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;

void count_up() {
  const T::Tensor x("x", {1}, T::i32);
  const T::Buffer next = T::alloc_global({1}, T::i32);
  for (auto block : T::Kernel(1)) next(block) = x(block) + 1;
  for (auto block : T::Kernel(1)) x(block) = next(block);
}

TEST_CASE("a captured graph runs at each launch, and not before") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Array x = device.upload(std::vector{0}, {1}, DType::i32);
  const Jit jit("count_up", count_up);
  const OwnedStream stream(device);
  const CapturedGraph graph(stream, [&](Stream captured) { jit().on(captured)(x); });
  CHECK(x.download<int>() == std::vector{0});
  graph.launch();
  x.assign(std::vector{10 * x.download<int>()[0]});
  graph.launch();
  stream.synchronize();
  CHECK(x.download<int>() == std::vector{11});
}

TEST_CASE("a launch that would miss its graph is refused") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Array x = device.upload(std::vector{0}, {1}, DType::i32);
  const Jit jit("count_up", count_up);
  const OwnedStream stream(device);
  CHECK_THROWS_WITH(CapturedGraph(stream, [&](Stream /*captured*/) { jit()(x); }).launch(), contains("CapturedGraph"));
  jit()(x);
  CHECK(x.download<int>() == std::vector{1});
}

TEST_CASE("a graph's capture ends with its work, even if that throws, and its workspace with the graph") {
  FakeDriver driver;
  const FakeNvrtc nvrtc;
  const Runtime runtime{{.cache_dir = "", .target = ""}};
  const Jit jit("count_up", count_up, runtime);
  const Device device = Device::open("cuda:1");
  const Array x = device.empty({1}, DType::i32);
  const OwnedStream stream(device);
  CHECK_THROWS_WITH(CapturedGraph(stream, [&](Stream captured) { jit().on(captured)(x, x); }), contains("argument"));
  CHECK(driver.captured == nullptr);
  {
    const CapturedGraph graph(stream, [&](Stream captured) {
      CHECK(driver.captured == captured.handle());
      jit().on(captured)(x);
    });
    graph.launch();
    graph.launch();
    CHECK(driver.launches == 2);
    CHECK(driver.graph_launches == 2);
    CHECK(driver.live_allocations == 2);
    CHECK(FakeDriver::current_context() == nullptr);
  }
  device.synchronize();
  CHECK(driver.live_allocations == 1);
}

TEST_CASE("part of an array takes bytes as they are") {
  const Array x = Device::open(GENERATE(from_range(devices()))).upload(std::vector{1, 2, 3}, {3}, DType::i32);
  const std::array values{7};
  x.assign_bytes(std::as_bytes(std::span(values)), 8);
  CHECK(x.download<int>() == std::vector{1, 2, 7});
  CHECK_THROWS_WITH(x.assign_bytes(std::as_bytes(std::span(values)), 9), contains("don't fit"));
  CHECK_THROWS_WITH(x.assign_bytes({}, 13), contains("don't fit"));
}

}  // namespace
}  // namespace tilejit::test
