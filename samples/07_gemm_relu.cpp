// Lesson 7: C = relu(A @ B). Tensor cores, and what a launch costs cold and warm.
//
// You choose the tiles and say what moves where. The compiler chooses the instructions, layouts and barriers: on Hopper
// this loop becomes a TMA producer that feeds wgmma, elsewhere cp.async and mma.sync.
#include <chrono>

#include "lesson.hpp"

void gemm_relu(int M, int N, int K, int tile_m, int tile_n) {
  T::Tensor A("A", {M, K}, T::f16), B("B", {K, N}, T::f16), C("C", {M, N}, T::f16);
  const int tile_k = 64;

  for (auto [x, y] : T::Kernel(T::ceildiv(N, tile_n), T::ceildiv(M, tile_m), {.threads = 2 * tile_m})) {
    auto a = T::alloc_shared({tile_m, tile_k}, T::f16), b = T::alloc_shared({tile_k, tile_n}, T::f16);
    auto c = T::alloc_fragment({tile_m, tile_n}, T::f32);  // spread over the block's registers

    T::clear(c);
    for (auto k : T::Pipelined(T::ceildiv(K, tile_k), {.num_stages = 4})) {  // the copies are prefetched
      T::copy(A(y * tile_m, k * tile_k), a);                                 // past an edge, it reads zeros
      T::copy(B(k * tile_k, x * tile_n), b);
      T::gemm(a, b, c);
    }
    for (auto [i, j] : T::Parallel(tile_m, tile_n)) c(i, j) = T::max(c(i, j), 0);
    T::copy(c, C(y * tile_m, x * tile_n));
  }
}

const tilejit::Jit jit("gemm_relu", gemm_relu);

template <class Work>
double milliseconds(const tilejit::Device& device, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  device.synchronize();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void multiply(const tilejit::Device& device, int size, int tile_m, int tile_n) {
  const auto a = random_reals(size * size), b = random_reals(size * size);
  const tilejit::Array A = device.upload(a, {size, size}, T::f16), B = device.upload(b, {size, size}, T::f16);
  const tilejit::Array C = device.empty({size, size}, T::f16);
  const auto launch = [&] { jit(size, size, size, tile_m, tile_n)(A, B, C); };

  const auto compiles = tilejit::stats().compiles;
  const double cold = milliseconds(device, launch);

  // Plain C++ is slow, so of a large GEMM it checks some rows of every tile.
  const std::vector<float> c = C.download<float>();
  std::vector<double> actual, expected;
  const int step = size > 1024 ? 61 : 1;
  for (int i = 0; i < size; i += step) {
    actual.insert(actual.end(), c.begin() + i * size, c.begin() + (i + 1) * size);
    for (const double sum : product_row(a, b, i, size)) expected.push_back(std::max(sum, 0.0));
  }
  check(std::to_string(size) + "^3", actual, expected, 1e-3);
  if (!device.is_gpu()) return;

  const int launches = 200;
  const auto launch_many = [&] {
    for (int i = 0; i < launches; ++i) launch();
  };
  milliseconds(device, launch_many);  // brings the GPU's clock up
  const double warm = milliseconds(device, launch_many) / launches;
  std::printf("  cold: %.1f ms (%s)\n  warm: %.4f ms, %.0f TFLOP/s\n", cold,
              tilejit::stats().compiles > compiles ? "compiled" : "from the disk cache", warm,
              2 * std::pow(size, 3) / warm / 1e9);
}

void lesson(const tilejit::Device& device) {
  if (device.is_gpu()) {
    multiply(device, 1024, 64, 128);
    multiply(device, 4096, 128, 256);
    return;
  }
  const double time = milliseconds(device, [] { jit(4096, 4096, 4096, 128, 256).compile("sm_90a"); });
  std::printf("%s the H100's cubin for 4096^3 in %.0f ms.\n", tilejit::stats().compiles > 0 ? "Compiled" : "Found",
              time);
  std::printf("This device is no GPU, so a small size runs on the CPU and nothing is timed.\n");
  multiply(device, 200, 128, 256);
}

int main(int argc, char** argv) { return run_lesson(argc, argv, lesson); }
