#include "inspect/sim/footprint.hpp"

#include <array>
#include <random>
#include <set>

#include "support/strided_bytes.hpp"
#include "support/test.hpp"

namespace tilejit::sim {
namespace {

struct View {
  std::array<std::int64_t, 3> shape;
  std::array<std::int64_t, 3> strides;
  int element_bytes;

  Footprint footprint() const { return {shape, strides, element_bytes}; }

  std::set<std::int64_t> bytes() const { return test::strided_bytes(shape, strides, element_bytes); }
};

View random_view(std::mt19937& random) {
  View view{{}, {}, 1 << random() % 3};
  for (std::int64_t& extent : view.shape) extent = static_cast<int>(random() % 4);
  for (std::int64_t& stride : view.strides) stride = static_cast<int>(random() % 25) - 12;
  return view;
}

TEST_CASE("footprints agree with enumeration") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const View a = random_view(random);
    const std::set<std::int64_t> covered = a.bytes();
    CAPTURE(trial);
    REQUIRE(std::ranges::all_of(covered, [&](std::int64_t byte) { return a.footprint().contains(byte, 1); }));
  }
}

TEST_CASE("a footprint leaves out the gaps between rows") {
  const Footprint padded = View{{2, 3, 4}, {-20, 6, 1}, 2}.footprint();
  CHECK(padded.contains(-40, 8));
  CHECK(padded.contains(24, 8));
  CHECK_FALSE(padded.contains(26, 8));
  CHECK_FALSE(padded.contains(8, 2));
  CHECK_FALSE(padded.contains(-4, 2));
  CHECK_FALSE(padded.contains(-42, 2));
}

}  // namespace
}  // namespace tilejit::sim
