#include "catalogue/block_sparse_attention.hpp"

#include "catalogue/checks.hpp"

namespace tilejit::test {
namespace {
namespace block_sparse {

using namespace checks;

constexpr int heads = 2, size = 64;

/// One sequence, whose heads share their keys. The first block of the second head sees nothing.
void check(const Device& device, int length, bool causal, int block, int stages, bool q_in_registers, bool persistent) {
  const int blocks = lang::ceildiv(length, block);
  const Numbers q = reals(heads * length * size, 1, 4), k = reals(length * size, 2), v = reals(length * size, 3);
  Numbers mask(heads * blocks * blocks), want(q.size());
  for (int n = 0; n < heads * blocks * blocks; ++n) mask[n] = n / blocks != blocks && n % 5 != 2;

  for (int query = 0; query < heads * length; ++query) {
    const int head = query / length, i = query % length;
    double total = 0;
    for (int j = 0; j < (causal ? i + 1 : length); ++j) {
      if (mask[(head * blocks + i / block) * blocks + j / block] == 0) continue;
      double score = 0;
      for (int d = 0; d < size; ++d) score += q[query * size + d] * k[j * size + d];
      const double weight = std::exp(score / std::sqrt(size));
      total += weight;
      for (int d = 0; d < size; ++d) want[query * size + d] += weight * v[j * size + d];
    }
    for (int d = 0; d < size && total > 0; ++d) want[query * size + d] /= total;
  }

  const Array out = unwritten(device, {1, heads, length, size}, DType::f16);
  Jit("block_sparse_attention", block_sparse_attention::kernel)(heads, 1, length, size, DType::f16, causal, block,
                                                                stages, q_in_registers, persistent)(
      device.upload(q, {1, heads, length, size}, DType::f16), device.upload(k, {1, 1, length, size}, DType::f16),
      device.upload(v, {1, 1, length, size}, DType::f16),
      device.upload(mask, {1, heads, blocks, blocks}, DType::boolean), out);
  CHECK(mismatches(out, want, 2e-3) == "none");
}

TEST_CASE("block-sparse attention, causal") { check(each_device(), 200, true, 64, 2, false, true); }

TEST_CASE("block-sparse attention, not causal") { check(each_device(), 150, false, 64, 2, true, false); }

TEST_CASE("block-sparse attention, in blocks of 128") { check(each_device(), 140, true, 128, 1, false, false); }

}  // namespace block_sparse
}  // namespace
}  // namespace tilejit::test
