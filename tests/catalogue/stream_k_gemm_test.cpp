#include "catalogue/stream_k_gemm.hpp"

#include "catalogue/checks.hpp"

namespace tilejit::test {
namespace {
namespace stream_k {

using namespace checks;

void check(const Device& device, int m, int n, int k, int tile_n) {
  const Numbers a = integers(m * k, -3, 3, 1), b = integers(n * k, -3, 3, 2);
  Numbers want(m * n);
  for (int at = 0; at < m * n; ++at) {
    for (int step = 0; step < k; ++step) want[at] += a[at / n * k + step] * b[at % n * k + step];
  }
  const Array c = unwritten(device, {m, n}, DType::f32);
  Jit("stream_k_gemm", stream_k_gemm::kernel)(n, k, DType::f16, DType::f32, 64, tile_n, 16, 3, 128)(
      device.upload(a, {m, k}, DType::f16), device.upload(b, {n, k}, DType::f16), c);
  CHECK(mismatches(c, want) == "none");
}

TEST_CASE("stream-K GEMM with fewer tiles than SMs") { check(each_device(), 100, 72, 424, 64); }

TEST_CASE("stream-K GEMM with a wave and a rest") { check(each_device(), 70, 8 * 67, 136, 8); }

}  // namespace stream_k
}  // namespace
}  // namespace tilejit::test
