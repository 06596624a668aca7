// The ready operations on part of a GPU.
#include <tilejit/kernels/gemm.hpp>
#include <tilejit/kernels/rows.hpp>

#include "support/fake_cuda.hpp"
#include "support/graph.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

TEST_CASE("the ready operations' grids and clusters fit a green context") {
  FakeDriver driver;
  const FakeNvrtc nvrtc;
  const RuntimeOptions options = Runtime::global().options();
  Runtime::global().configure({.cache_dir = ""});  // The fake's cubins must not reach a real GPU.
  std::vector<unsigned> grids;
  driver.on_launch = [&](const FakeLaunch& launch, void** /*parameters*/) { grids.push_back(launch.blocks); };
  const Device device = Device::open("cuda:0");
  const auto matrix = [&](int rows, int columns) { return device.empty({rows, columns}, DType::bf16); };
  const Array a = matrix(4096, 512), c = matrix(4096, 4096), rows = matrix(4, 262144);

  kernels::Gemm()({a, a, c}, {.transpose_b = true, .tuning = {.cluster_m = 2}}, FakeDriver::green_stream(120));
  kernels::RmsNormBackward()({c, device.empty({4096}, DType::f32), c, c}, {}, FakeDriver::green_stream(120));
  kernels::Softmax()({rows, rows}, {}, FakeDriver::green_stream(16));
  kernels::Softmax()({rows, rows}, {}, FakeDriver::green_stream(16, 2));
  Runtime::global().configure(options);
  CHECK(grids == std::vector<unsigned>{120, 120, 4 * 8, 4});
}

TEST_CASE("the ready operations run in a green context, also captured", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const Device device = Device::open("cuda:0");
  const auto [sms, scattered] = GENERATE(table<unsigned, bool>({{24, false}, {16, true}}));
  constexpr int side = 1024, length = 131072;
  const auto filled = [&](const Dims& shape, float value, DType dtype) {
    return device.upload(std::vector<float>(static_cast<std::size_t>(shape[0] * shape[1]), value), shape, dtype);
  };
  const Array a = filled({side, side}, 1, DType::bf16), rows = filled({4, length}, 1, DType::f32);
  for (const bool captured : {true, false}) {
    const Array c = filled({side, side}, 0, DType::bf16), shares = filled({4, length}, 0, DType::f32);
    const auto work = [&](Stream stream) {
      kernels::Gemm()(
          {a, a, c},
          {.transpose_b = true, .tuning = {.splits = 2, .cluster_m = device.traits().capability >= 90 ? 4 : 1}},
          stream);
      kernels::Softmax()({rows, shares}, {}, stream);
    };
    CUstream_st* const stream = new_green_stream(sms, scattered);
    if (captured) {
      Graph(device, work, stream).replay();
    } else {
      work(stream);
    }
    CHECK(std::ranges::count(c.download<float>(), float{side}) == side * side);
    CHECK(std::ranges::count(shares.download<float>(), 1.0F / length) == 4 * length);
  }
}

}  // namespace
}  // namespace tilejit::test
