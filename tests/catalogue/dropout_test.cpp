#include "catalogue/dropout.hpp"

#include <array>
#include <cstdint>

#include "catalogue/checks.hpp"

namespace {
namespace dropout_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

/// Word `index % 4` of Philox4x32-10.
std::uint32_t random_word(std::uint64_t seed, std::uint64_t subsequence, unsigned index) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32); };
  std::array<std::uint32_t, 4> words{index / 4, 0, low(subsequence), high(subsequence)};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t left = std::uint64_t{0xD2511F53} * words[0], right = std::uint64_t{0xCD9E8D57} * words[2];
    words = {high(right) ^ words[1] ^ (low(seed) + round * 0x9E3779B9U), low(right),
             high(left) ^ words[3] ^ (high(seed) + round * 0xBB67AE85U), low(left)};
  }
  return words[index % 4];
}

TEST_CASE("dropout's mask is that of Philox whatever the tile") {
  const Device device = each_device();
  const int count = 2501, tile = GENERATE(64, 1024);
  const std::uint64_t seed = 0x123456789AB, subsequence = 0x500000007;
  const Numbers x = reals(count, 1);
  Numbers want(count);
  for (int i = 0; i < count; ++i) want[i] = random_word(seed, subsequence, i) < 0xC0000000 ? 0 : 4 * x[i];

  const Array y = unwritten(device, {count}, DType::bf16);
  Jit("dropout", dropout::kernel)(0.75, tile, 64)(device.upload(x, {count}, DType::bf16), seed, subsequence, y);
  CHECK(mismatches(y, want) == "none");
}

TEST_CASE("dropout refuses to drop everything") {
  CHECK_THROWS_WITH(Jit("dropout", dropout::kernel)(1.0, 1024, 128), test::contains("less than 1"));
}

}  // namespace dropout_checks
}  // namespace
