#include "catalogue/bitnet_gemv.hpp"

#include "catalogue/checks.hpp"

namespace {
namespace bitnet_gemv_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

TEST_CASE("BitNet's GEMV is exact") {
  const Device device = each_device();
  const int tokens = GENERATE(1, 11), N = 100, K = tokens == 1 ? 1216 : 524;
  const Numbers x = integers(tokens * K, -128, 127, 1), w = integers(N * K, -1, 1, 2);
  const Array y = unwritten(device, {tokens, N}, DType::i32);
  Jit("bitnet_gemv", bitnet_gemv::kernel)(N, K, 64, 512, 2, 128)(device.upload(x, {tokens, K}, DType::i8),
                                                                 device.upload(w, {N, K}, DType::i2), y);
  CHECK(mismatches(y, dot_products(x, w, K)) == "none");
}

}  // namespace bitnet_gemv_checks
}  // namespace
