#include "compiler/lower/boxes.hpp"

#include <algorithm>

#include "base/math.hpp"
#include "compiler/analysis/tma.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/lower/addressing.hpp"

namespace tilejit::lower {

using namespace ir;

int tensor_map_for(Context& context, const Region& global, int rows, int columns, int swizzle_bytes) {
  std::vector<int> box;
  int kept = 0;
  for (auto axis = global.axes.rbegin(); axis != global.axes.rend(); ++axis) {
    kept += static_cast<int>(axis->kept);
    box.push_back(!axis->kept || kept > 2 ? 1 : kept == 1 ? columns : rows);
  }
  return context.tensor_map(global.buffer, std::move(box), swizzle_bytes);
}

std::vector<Expr> tma_coordinates(const Region& global, const std::vector<Expr>& position) {
  std::vector<Expr> coordinates = indices_at(global, position);
  std::ranges::reverse(coordinates);
  std::ranges::transform(coordinates, coordinates.begin(), simplify);
  return coordinates;
}

void store_box(Context& context, const thread::TmaStore& store) {
  Expr fits = boolean(true);
  for (const Expr& coordinate : store.coordinates) {
    // Compared as unsigned, since the simplifier assumes that nothing wraps.
    if (may_overflow(coordinate))
      fits = both(fits, less_equal(cast(DType::u32, coordinate), integer(Interval{}.max, DType::u32)));
  }
  context.when(fits, [&] { context.emit(store); });
}

void for_each_box(Context& context, const Region& global, const Region& tile, const BoxMove& move) {
  const layout::SharedLayout& layout = context.shared_layout(tile.buffer);
  const passes::Box box = passes::box_for(tile, layout);
  const int map = tensor_map_for(context, global, box.rows, box.columns, layout.swizzle_bytes());

  layout::FragmentLayout boxes{shape_of(tile), {}, {}};
  const int rank = count_of(boxes.shape);
  for (int dim = rank - 1; dim >= 0; --dim) {
    const int side = dim == rank - 1 ? box.columns : dim == rank - 2 ? box.rows : 1;
    boxes.registers.push_back({boxes.shape[dim] / side, dim, side});
  }
  for_each_step(context, boxes, std::vector(rank, true), [&](const Step& step) {
    move(map, tma_coordinates(global, step.position),
         unswizzled_address_of(context, tile.buffer, indices_at(tile, step.position)));
  });
}

}  // namespace tilejit::lower
