// Lesson 9: a GEMM with 4-bit weights. Your own work between a pipeline's copies and its gemm.
//
// W holds each weight plus 8, two to a byte, and every 64 weights of a row share a scale. The packed codes are
// prefetched in the pipeline. The compiler dequantizes them in pairs, straight into the registers that the tensor cores
// read.
#include "lesson.hpp"

constexpr int group = 64;

void int4_gemm(int M, int N, int K) {
  T::Tensor A("A", {M, K}, T::f16), W("W", {N, K}, T::u4), Scales("Scales", {N, K / group}, T::f16);
  T::Tensor C("C", {M, N}, T::f32);
  const int tile_m = 64, tile_n = 128;

  for (auto [x, y] : T::Kernel(T::ceildiv(N, tile_n), T::ceildiv(M, tile_m))) {
    auto a = T::alloc_shared({tile_m, group}, T::f16), codes = T::alloc_shared({tile_n, group}, T::u4);
    auto weights = T::alloc_fragment({tile_n, group}, T::f16), c = T::alloc_fragment({tile_m, tile_n}, T::f32);

    T::clear(c);
    for (auto g : T::Pipelined(K / group, {.num_stages = 3})) {
      T::copy(A(y * tile_m, g * group), a);
      T::copy(W(x * tile_n, g * group), codes);
      for (auto [j, k] : T::Parallel(tile_n, group)) weights(j, k) = (codes(j, k) - 8) * Scales(x * tile_n + j, g);
      T::gemm(a, weights, c, {.transpose_b = true});
    }
    T::copy(c, C(y * tile_m, x * tile_n));
  }
}

void lesson(const tilejit::Device& device) {
  const tilejit::Jit jit("int4_gemm", int4_gemm);
  const int M = 48, N = 136, K = 5 * group;
  const auto a = random_reals(M * K), scales = random_reals(N * K / group);
  const auto codes = random_integers(N * K, 0, 15);

  std::vector<float> weights(K * N);
  for (int i = 0; i < N * K; ++i) weights[i % K * N + i / K] = static_cast<float>(codes[i] - 8) * scales[i / group];
  const auto outputs = jit(M, N, K).apply(device.upload(a, {M, K}, T::f16), device.upload(codes, {N, K}, T::u4),
                                          device.upload(scales, {N, K / group}, T::f16));
  check("C", outputs[0], product(a, weights, N));
}

int main(int argc, char** argv) { return run_lesson(argc, argv, lesson); }
