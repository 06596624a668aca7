#include <set>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// Rows of blocks that are walked together. With some 128 blocks resident, the patch is about square.
constexpr int group_rows = 16;

/// Whether one operand is shared along each of the first two block indices, as in a matrix product.
bool shares_both_ways(const Kernel& kernel) {
  // Bit n says that a value follows the n-th block index.
  std::map<Var, unsigned> follows{{kernel.block_indices[0], 1}, {kernel.block_indices[1], 2}};
  std::set<unsigned> of_loads;
  for_each_stmt(kernel.body, [&](const Stmt& stmt) {
    if (!stmt.as<AsyncCopy>() && !stmt.as<Let>()) return;
    unsigned axes = 0;
    for_each_expr(
        stmt, [&](const Expr& expr) { for_each_node(expr, [&](const Expr& node) { axes |= follows[node->var]; }); });
    if (const auto* let = stmt.as<Let>()) {
      follows[let->var] = axes;
    } else {
      of_loads.insert(axes);
    }
  });
  return of_loads.contains(1) && of_loads.contains(2);
}

/// Binds the block indices of tile number `tile`.
Block bind_indices(const Kernel& kernel, std::vector<Expr> grid, Expr tile) {
  Block lets;
  const auto bind = [&](const Var& var, const Expr& value) {
    lets.emplace_back(Let{var, value}, kernel.where);
    return ref(var);
  };
  const auto name = [&](const char* label, const Expr& value) { return bind(make_var_for(label, value), value); };

  // Clusters take the places that blocks would.
  const Expr rank = tile % kernel.cluster;
  if (kernel.cluster > 1) {
    tile = name("cluster", tile / kernel.cluster);
    grid[0] = maximum(grid[0] / kernel.cluster, integer(1));
  }
  const auto bind_axis = [&](std::size_t axis, const Expr& place) {
    bind(kernel.block_indices[axis], axis == 0 && kernel.cluster > 1 ? place * kernel.cluster + rank : place);
  };

  const bool grouped = kernel.order == BlockOrder::grouped;
  const std::size_t linear_from = grouped ? 2 : 0;
  if (grouped) {
    const Expr plane = grid[0] * grid[1];
    const Expr in_plane = grid.size() > 2 ? name("in_plane", tile % plane) : tile;
    const Expr first_row = name("first_row", in_plane / grid[0] / group_rows * group_rows);
    const Expr rows =
        bind(make_var("rows", DType::i32, {1, group_rows}), minimum(grid[1] - first_row, integer(group_rows)));
    const Expr in_group = bind(make_index("in_group", Interval{}.max), in_plane - first_row * grid[0]);
    // Every other group is walked backwards, and so starts on the operand that the last one left in L2.
    const Expr along = in_group / rows;
    bind_axis(0, select(equal(first_row / group_rows % 2, integer(0)), along, grid[0] - 1 - along));
    bind_axis(1, first_row + in_group % rows);
    tile = tile / plane;
  }
  for (std::size_t axis = linear_from; axis < grid.size(); ++axis) {
    bind_axis(axis, axis + 1 < grid.size() ? tile % grid[axis] : tile);
    tile = tile / grid[axis];
  }
  return lets;
}

}  // namespace

Schedule map_blocks(Schedule schedule) {
  Kernel& kernel = schedule.kernel;
  const bool groups = kernel.grid.size() > 1 && (kernel.order == BlockOrder::grouped ||
                                                 (kernel.order == BlockOrder::automatic && shares_both_ways(kernel)));
  kernel.order = groups ? BlockOrder::grouped : BlockOrder::linear;
  Block outer;
  std::vector<Expr> grid;
  Expr tiles = integer(1);
  for (Expr extent : kernel.grid) {
    if (as_integer(extent).value_or(0) < 1) {
      const Var var = make_var("blocks", DType::i32, {1, Interval{}.max});  // nothing is launched otherwise
      outer.emplace_back(Let{var, extent}, kernel.where);
      extent = ref(var);
    }
    grid.push_back(extent);
    tiles = tiles * extent;
  }

  const Var tile =
      kernel.persistent ? make_index("tile", as_integer(tiles).value_or(Interval{}.max)) : schedule.block_index;
  Block body = bind_indices(kernel, grid, ref(tile));
  body.insert(body.end(), kernel.body.begin(), kernel.body.end());
  if (kernel.persistent) {
    const Expr first = ref(schedule.block_index);
    const Expr step = ref(schedule.block_count);
    const Var round = schedule.round = make_index("round", Interval{}.max);
    body.emplace(body.begin(), Let{tile, first + ref(round) * step}, kernel.where);
    const Expr rounds = ir::apply(Op::divide, {tiles - 1 - first, step}) + 1;
    body = {{For{round, integer(0), rounds, 0, std::move(body)}, kernel.where}};
  }
  outer.insert(outer.end(), body.begin(), body.end());
  kernel.body = std::move(outer);
  return schedule;
}

}  // namespace tilejit::passes
