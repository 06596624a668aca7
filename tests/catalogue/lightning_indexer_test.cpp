#include "catalogue/lightning_indexer.hpp"

#include "catalogue/checks.hpp"

namespace tilejit::test {
namespace {
namespace indexer_checks {

using namespace checks;

void check(const Device& device, int heads, int tile_keys, int threads, bool persistent) {
  const int queries = 67, keys = 421, size = 128;
  // Some ranges are empty or reach outside the keys. The last tile of queries sees no late key.
  const Numbers starts = integers(queries, -20, 300, 5);
  Numbers ends = integers(queries, 100, 500, 6);
  std::fill(ends.begin() + 64, ends.end(), 250);
  const Numbers q = integers(queries * heads * size, -3, 3, 1), k = integers(keys * size, -3, 3, 2);
  const Numbers scales = reals(keys, 3), weights = reals(queries * heads, 4);
  Numbers want(queries * keys, -std::numeric_limits<double>::infinity());
  for (int t = 0; t < queries; ++t) {
    for (int s = std::max(static_cast<int>(starts[t]), 0); s < keys && s < ends[t]; ++s) {
      double sum = 0;
      for (int row = t * heads; row < (t + 1) * heads; ++row) {
        double score = 0;
        for (int d = 0; d < size; ++d) score += q[row * size + d] * k[s * size + d];
        sum += weights[row] * std::max(score, 0.0);
      }
      want[t * keys + s] = sum * scales[s];
    }
  }

  const Array logits = unwritten(device, {queries, keys}, DType::f32);
  Jit("lightning_indexer", lightning_indexer::kernel)(heads, size, tile_keys, 2, threads, persistent)(
      device.upload(q, {queries, heads, size}, DType::e4m3), device.upload(k, {keys, size}, DType::e4m3),
      device.upload(scales, {keys}, DType::f32), device.upload(weights, {queries, heads}, DType::f32),
      device.upload(starts, {queries}, DType::i32), device.upload(ends, {queries}, DType::i32), logits);
  CHECK(mismatches(logits, want, 1e-5) == "none");
}

TEST_CASE("the lightning indexer, on three warpgroups") { check(each_device(), 4, 384, 384, true); }

TEST_CASE("the lightning indexer, with an odd number of heads") { check(each_device(), 5, 128, 128, false); }

}  // namespace indexer_checks
}  // namespace
}  // namespace tilejit::test
