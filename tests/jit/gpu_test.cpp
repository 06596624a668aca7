// What only a real driver can show.
#include <thread>

#include "jit/kernels.hpp"
#include "runtime/launch/backend.hpp"
#include "support/graph.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using Floats = std::vector<float>;

TEST_CASE("a cold, a stored and a loaded kernel can be captured, and outlive their Jit", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const Device device = Device::open("cuda:0");
  const std::string state = GENERATE("cold", "stored", "loaded");
  const TemporaryFolder folder;
  const Runtime runtime({.cache_dir = folder.path()});
  const Array x = device.upload(Floats(128, 0), {128}, f32), other = device.upload(Floats(128, 0), {128}, f32);
  std::optional<Jit> jit(std::in_place, "increment", increment, runtime);
  if (state == "stored") Jit("increment", increment, runtime)()(other);
  if (state == "loaded") (*jit)()(other);

  const Graph graph(device, [&](Stream stream) { (*jit)().on(stream)(TensorView(x.data(), f32, {128}, device)); });
  CHECK(x.download<float>() == Floats(128, 0));
  CHECK(runtime.stats().compiles == 1);
  jit.reset();
  Jit("affine", affine, runtime)(2)(other, other, 0);
  for (int i = 0; i < 3; ++i) graph.replay();
  CHECK(x.download<float>() == Floats(128, 3));
}

TEST_CASE("a workspace can be captured", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const Array x = Device::open("cuda:0").upload(Floats{1, 2, 3}, {3}, f32);
  const Graph graph(x.device(), [&](Stream stream) { Jit("reverse", double_and_reverse)().on(stream)(x, x); });
  for (int i = 0; i < 3; ++i) graph.replay();
  CHECK(x.download<float>() == Floats{24, 16, 8});
}

TEST_CASE("a loaded kernel runs from a thread that has made no CUDA call", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const Device device = Device::open("cuda:0");
  const Function function = matmul_of(Jit("matmul", matmul), 128, 128, 128);
  const Array ones = device.upload(Floats(16384, 1), {128, 128}, f16), c = function.apply(ones, ones).at(0);
  c.assign(Floats(16384, -1));
  std::jthread([&] { function(ones, ones, c); }).join();
  CHECK(c.download<float>() == Floats(16384, 128));
}

TEST_CASE("any grid extent may pass 65535", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const Jit jit("mark", [](int rows, int layers) {
    lang::Tensor Y("Y", {rows * layers}, lang::f32);
    for (auto [x, y, z] : lang::Kernel(1, rows, layers, {.threads = 32})) Y(x + y + z) = 1;
  });
  for (const Function& mark : {jit(70000, 1), jit(1, 70000)}) {
    const Array y = Device::open("cuda:0").upload(Floats(70000, 0), {70000}, f32);
    mark(y);
    CHECK(std::ranges::count(y.download<float>(), 1.0F) == 70000);
  }
}

TEST_CASE("the real driver tells a host pointer from its own", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const Device device = Device::open("cuda:0");
  Floats host(128);
  const Array array = device.empty({128}, f32);
  CHECK(TensorView(array.data(), f32, {128}, device).fault() == nullptr);
  CHECK_THROWS_WITH(Jit("increment", increment)()(TensorView(host.data(), f32, {128}, device)),
                    contains("argument X is not in GPU memory"));
}

TEST_CASE("child: compile then fork and launch", "[.]") {
  const Function function = Jit("increment", increment)();
  function.compile("sm_90a");
  CHECK(succeeded(start_child([&] {
    const Array x = Device::open("cuda:0").upload(Floats(128, 1), {128}, f32);
    function(x);
    return x.download<float>() == Floats(128, 2);
  })));
}

TEST_CASE("compiling doesn't start the driver, so a forked child can", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  CHECK(passes_in_new_process("child: compile then fork and launch"));
}

}  // namespace
}  // namespace tilejit::test
