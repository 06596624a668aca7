#include "catalogue/bitnet_gemv.hpp"

#include <cstdint>

#include "catalogue/checks.hpp"

namespace {
namespace bitnet_gemv_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

TEST_CASE("BitNet's GEMV is exact") {
  const Device device = each_device();
  const int tokens = GENERATE(1, 11), N = 100, K = tokens == 1 ? 1216 : 524;
  const Numbers x = integers(tokens * K, -128, 127, 1), w = integers(N * K, -1, 1, 2);
  const int row_words = (K + 511) / 512 * 32;
  std::vector<std::uint32_t> words(static_cast<std::size_t>(N) * row_words);
  for (int n = 0; n < N * K; ++n) {
    const int k = n % K;
    words[n / K * row_words + k / 512 * 32 + k % 128 / 4] |= (static_cast<int>(w[n]) & 3U)
                                                             << (k % 4 * 8 + k / 128 % 4 * 2);
  }

  const Array y = unwritten(device, {tokens, N}, DType::i32);
  Jit("bitnet_gemv", bitnet_gemv::kernel)(N, K, 32, 2, 128)(device.upload(x, {tokens, K}, DType::i8),
                                                            device.upload(words, {N, row_words}, DType::u32), y);
  CHECK(mismatches(y, dot_products(x, w, K)) == "none");
}

}  // namespace bitnet_gemv_checks
}  // namespace
