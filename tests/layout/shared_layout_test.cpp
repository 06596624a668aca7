#include "compiler/layout/shared_layout.hpp"

#include "base/math.hpp"
#include "support/test.hpp"

namespace tilejit::layout {
namespace {

TEST_CASE("the widest panel is the widest that tiles whole groups of 8 rows") {
  const int element_bytes = GENERATE(1, 2, 4, 8);
  const int rows = GENERATE(1, 8, 12, 64);
  for (int columns = 1; columns <= 272; ++columns) {
    int widest = 0;
    for (const int bytes : {16, 32, 64, 128}) {
      if (rows % 8 == 0 && columns * element_bytes % bytes == 0) widest = bytes;
    }
    REQUIRE(widest_panel({3, rows, columns}, element_bytes) == widest);
  }
}

TEST_CASE("every slot holds its tile and starts where its swizzle's pattern does") {
  const int panel_bytes = GENERATE(0, 16, 32, 64, 128);
  const int rows = GENERATE(8, 24, 64);
  const std::vector<int> shape{rows, panel_bytes == 0 ? 5 : 3 * panel_bytes / 2};
  SharedLayout layout = panel_bytes == 0 ? row_major(shape, 2) : paneled(shape, 2, panel_bytes);
  CHECK(layout.swizzle_bytes() == (panel_bytes > 16 ? panel_bytes : 0));
  CHECK(layout.bytes() == 2 * product(shape));

  layout.slots = 3;
  CHECK(layout.alignment() % std::max(128, 8 * layout.swizzle_bytes()) == 0);
  CHECK(layout.slot_bytes() % layout.alignment() == 0);
  CHECK(layout.slot_bytes() >= 2 * product(shape));
  CHECK(layout.slot_bytes() < 2 * product(shape) + layout.alignment());
  CHECK(layout.bytes() == 3 * layout.slot_bytes());
}

}  // namespace
}  // namespace tilejit::layout
