// Lesson 18: warp specialization and ping-pong by hand, with roles and channels. The kernel is in ping_pong.hpp.
#include "ping_pong.hpp"

#include <numeric>

#include "lesson.hpp"

void lesson(const tilejit::Device& device) {
  const int heads = 2, length = 264, dim = 64, count = heads * length * dim;
  auto q = random_reals(count), k = random_reals(count), v = random_reals(count);
  for (float& value : q) value *= 8;  // so that a few keys stand out, and rescaling matters
  const auto upload = [&](const std::vector<float>& values) {
    return device.upload(values, {1, heads, length, dim}, T::bf16);
  };
  // Before sm_90 each slot takes three of a block's 16 named barriers.
  const int slots = device.traits().capability >= 90 ? 2 : 1;
  const tilejit::Jit jit("ping_pong", ping_pong::kernel);
  const auto outputs = jit(1, heads, length, dim, slots).apply(upload(q), upload(k), upload(v));

  std::vector<double> expected(count);
  for (int query = 0; query < heads * length; ++query) {
    const int first_key = query / length * length;
    std::vector<double> weights;
    for (int key = first_key; key < first_key + length; ++key) {
      const float* row = &q[query * dim];
      weights.push_back(std::exp(std::inner_product(row, row + dim, &k[key * dim], 0.0) / std::sqrt(dim)));
    }
    const double sum = std::reduce(weights.begin(), weights.end());
    for (int n = 0; n < length * dim; ++n)
      expected[query * dim + n % dim] += weights[n / dim] / sum * v[first_key * dim + n];
  }
  check("O", outputs[0], expected, 5e-3);
}

int main(int argc, char** argv) { return run_lesson(argc, argv, lesson); }
