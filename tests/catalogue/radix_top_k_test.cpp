#include "catalogue/radix_top_k.hpp"

#include <algorithm>
#include <functional>
#include <limits>

#include "catalogue/checks.hpp"

namespace {
namespace radix_top_k_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

TEST_CASE("radix select finds the k largest of each range") {
  const Device device = each_device();
  const int columns = 700, k = 40;
  const std::vector<int> starts{0, 13, 0, 300, 5, 0, 90}, ends{700, 650, 9000, 320, 45, 700, 10};
  const int rows = static_cast<int>(starts.size());
  Numbers scores = integers(rows * columns, -1'000'000, 1'000'000, 1);
  const Numbers few = integers(columns, 0, 9, 2);
  for (int j = 0; j < columns; ++j) {
    scores[columns + j] = -1 - few[j] * 0x1p-23;  // ties, among keys that differ in their last bits
    scores[5 * columns + j] = j % 50 == 0 ? j : -std::numeric_limits<double>::infinity();
  }

  const Array chosen = unwritten(device, {rows, k}, DType::i32);
  Jit("radix_top_k", radix_top_k::kernel)(k, GENERATE(8, 11), 256, 64)(
      device.upload(scores, {rows, columns}, DType::f32), device.upload(starts, {rows}, DType::i32),
      device.upload(ends, {rows}, DType::i32), chosen);

  const auto all = chosen.download<int>();
  for (int i = 0; i < rows; ++i) {
    CAPTURE(i);
    const int end = std::clamp(ends[i], starts[i], columns), count = std::min(k, end - starts[i]);
    Numbers want, got;
    for (int j = starts[i]; j < end; ++j) want.push_back(scores[i * columns + j]);
    std::vector<bool> is_taken(columns);
    for (int place = 0; place < k; ++place) {
      const int column = all[i * k + place];
      REQUIRE((place < count ? column >= starts[i] && column < end && !is_taken[column] : column == -1));
      if (column < 0) continue;
      is_taken[column] = true;
      got.push_back(scores[i * columns + column]);
    }
    std::ranges::sort(want, std::greater());
    std::ranges::sort(got, std::greater());
    want.resize(count);
    CHECK(mismatches(got, want) == "none");
  }
}

}  // namespace radix_top_k_checks
}  // namespace
