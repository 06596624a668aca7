#include "catalogue/w4a8_gemm.hpp"

#include "catalogue/checks.hpp"

namespace {
namespace w4a8_gemm_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

TEST_CASE("the W4A8 GEMM is exact") {
  const Device device = each_device();
  const int M = 70, N = 136, K = GENERATE(416, 130);
  const Numbers a = integers(M * K, -128, 127, 1), w = integers(N * K, -8, 7, 2);
  const Array c = unwritten(device, {M, N}, DType::i32);
  Jit("w4a8_gemm", w4a8_gemm::kernel)(N, K, 64, 64, 128, 3, 128, 2)(device.upload(a, {M, K}, DType::i8),
                                                                    device.upload(w, {N, K}, DType::i4), c);
  CHECK(mismatches(c, dot_products(a, w, K)) == "none");
}

}  // namespace w4a8_gemm_checks
}  // namespace
