// Lesson 10: causal flash attention. Two GEMMs with a softmax between them, written as a plain loop.
//
// Nothing here says what overlaps. On Hopper the compiler gives K and V a ring each, feeds the weights to the second
// GEMM from registers, runs that GEMM beside the next iteration's softmax, and has the two warpgroups take turns.
// kernels::Attention is this loop with every option; see docs/attention.md.
#include <numbers>
#include <numeric>

#include "lesson.hpp"

void causal_attention(int heads, int D) {
  const auto n = T::dynamic("n");
  const T::Extents shape{heads, n, D};
  T::Tensor Q("Q", shape, T::f16), K("K", shape, T::f16), V("V", shape, T::f16), Out("Out", shape, T::f16);
  constexpr int tile = 128;
  const float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(D));  // so that exp2 serves as exp
  const auto tiles = T::ceildiv(n, tile);

  for (auto [block, head] : T::Kernel(tiles, heads, {.threads = 256})) {
    auto q = T::alloc_shared({tile, D}, T::f16);
    auto k = T::alloc_shared({tile, D}, T::f16), v = T::alloc_shared({tile, D}, T::f16);
    auto x = T::alloc_fragment({tile, tile}, T::f32), weights = T::alloc_fragment({tile, tile}, T::f16);
    auto mix = T::alloc_fragment({tile, D}, T::f32), sum = T::alloc_fragment({tile}, T::f32);
    auto peak = T::alloc_fragment({tile}, T::f32), decay = T::alloc_fragment({tile}, T::f32);
    const auto diagonal = tiles - 1 - block;  // the blocks with the most work start first

    T::copy(Q(head, diagonal * tile, 0), q);
    T::fill(peak, -T::infinity(T::f32));
    T::clear(sum);
    T::clear(mix);
    // From the diagonal back to the first key. Each query sees itself, so no peak stays infinite.
    for (auto step : T::Pipelined(diagonal + 1)) {
      T::copy(K(head, (diagonal - step) * tile, 0), k);
      T::copy(V(head, (diagonal - step) * tile, 0), v);
      T::gemm(q, k, x, {.transpose_b = true, .clear_accum = true});
      T::If(step == 0, [&] {
        for (auto [i, j] : T::Parallel(tile, tile)) x(i, j) = T::select(j <= i, x(i, j), -T::infinity(T::f32));
      });

      // Lesson 5's softmax. What has been summed so far decays whenever the peak grows.
      T::copy(peak, decay);
      T::reduce_max(x, peak, {.clear = false});
      for (auto i : T::Parallel(tile)) {
        decay(i) = T::exp2((decay(i) - peak(i)) * scale);
        sum(i) *= decay(i);
      }
      for (auto [i, j] : T::Parallel(tile, tile)) x(i, j) = T::exp2(x(i, j) * scale - peak(i) * scale);
      T::reduce_sum(x, sum, {.clear = false});
      T::copy(x, weights);
      for (auto [i, j] : T::Parallel(tile, D)) mix(i, j) *= decay(i);
      T::gemm(weights, v, mix);  // last in the iteration, so that it can run beside the next one
    }
    for (auto [i, j] : T::Parallel(tile, D)) mix(i, j) *= 1 / sum(i);
    T::copy(mix, Out(head, diagonal * tile, 0));
  }
}

void lesson(const tilejit::Device& device) {
  const tilejit::Jit jit("causal_attention", causal_attention);
  const int heads = 2, n = 150, D = 64;
  const auto q = random_reals(heads * n * D), k = random_reals(heads * n * D), v = random_reals(heads * n * D);
  const auto on_device = [&](const std::vector<float>& values) { return device.upload(values, {heads, n, D}, T::f16); };
  const auto outputs = jit(heads, D).apply(on_device(q), on_device(k), on_device(v));

  std::vector<double> expected;
  for (int query = 0; query < heads * n; ++query) {
    std::vector<double> mix(D);
    double sum = 0;
    for (int key = query - query % n; key <= query; ++key) {
      const float* row = &q[query * D];
      const double weight = std::exp(std::inner_product(row, row + D, &k[key * D], 0.0) / std::sqrt(D));
      sum += weight;
      for (int j = 0; j < D; ++j) mix[j] += weight * v[key * D + j];
    }
    for (const double value : mix) expected.push_back(value / sum);
  }
  check("Out", outputs[0], expected, 1e-3);
}

int main(int argc, char** argv) { return run_lesson(argc, argv, lesson); }
