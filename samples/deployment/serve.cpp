// Lesson 13: deployment. This is the workload that docs/deployment.md records, bundles and serves sealed.
// It is built twice: as `develop` with the compiler, and as `serve` with the runtime alone.
// Usage: develop|serve [DEVICE [WIDTH]]
#include <cstdio>
#include <cstdlib>
#include <tilejit/bundle.hpp>
#include <tilejit/kernels/attention.hpp>
#include <tilejit/kernels/gemm.hpp>
#include <tilejit/kernels/rows.hpp>

#include "model_kernels.hpp"

namespace {

using tilejit::DType;
constexpr int tokens = 16, head_size = 64;

tilejit::Array matrix(tilejit::Device device, int rows, int columns) {
  std::vector<float> values(rows * columns);
  for (int i = 0; i < rows * columns; ++i) values[i] = static_cast<float>(i * 37 % 61 - 30) / 32;
  return device.upload(values, {rows, columns}, DType::bf16);
}

tilejit::TensorView by_heads(const tilejit::TensorView& rows) {
  const std::int64_t width = rows.shape()[1];
  return {
      rows.data(), rows.dtype(), {1, width / head_size, tokens, head_size}, {0, head_size, width, 1}, rows.device()};
}

std::vector<std::byte> layer(tilejit::Device device, int width) {
  const tilejit::Array x = matrix(device, tokens, width), weights = matrix(device, width, width);
  const auto like_x = [&] { return device.empty({tokens, width}, DType::bf16); };
  const tilejit::Array normed = like_x(), projected = like_x(), out = like_x();

  tilejit::kernels::RmsNorm()({.x = x, .out = normed});
  tilejit::kernels::Gemm()({.a = normed, .b = weights, .out = projected}, {.dynamic_m = true});
  specialize(clip(), Clip{width, 8, DType::bf16})(projected);
  const tilejit::TensorView heads = by_heads(projected);
  tilejit::kernels::Attention()({.q = heads, .k = heads, .v = heads, .out = by_heads(out)}, {.causal = true});
  return out.download<std::byte>();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const auto device = tilejit::Device::open(argc > 1 ? argv[1] : "auto");
    if (std::getenv("TILEJIT_BUNDLE") != nullptr) std::printf("preloaded: %zu\n", tilejit::Bundle().preload(device));

    const std::vector<std::byte> out = layer(device, argc > 2 ? std::stoi(argv[2]) : 128);
    std::printf("result: %016zx\n",
                std::hash<std::string_view>()({reinterpret_cast<const char*>(out.data()), out.size()}));
    std::printf("compiles: %s\n", std::to_string(tilejit::stats().compiles).c_str());
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
