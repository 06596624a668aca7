#include "compiler/analysis/tma.hpp"

#include <algorithm>
#include <numeric>

#include "base/math.hpp"
#include "compiler/analysis/register_budget.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

constexpr int max_box_side = 256;
constexpr int max_boxes = 64;
constexpr int box_alignment = 128;

/// The largest divisor of `extent` that is a box side and keeps the next box aligned, or 0.
int largest_side(int extent, int bytes_each, int alignment) {
  for (int side = std::min(extent, max_box_side); side > 0; --side) {
    if (extent % side == 0 && side * bytes_each % alignment == 0) return side;
  }
  return 0;
}

/// Those of a thread that hold the sums of the loop with the most.
int accumulator_registers(const Schedule& schedule) {
  int most = 0;
  ir::for_each_stmt(schedule.kernel.body, [&](const ir::Stmt& stmt) {
    if (!stmt.as<ir::For>()) return;
    ir::BufferSet accumulators;
    ir::for_each_operation({stmt}, [&](const ir::Stmt& inner) {
      if (const auto* product = inner.as<ir::TensorGemm>()) accumulators.insert(product->gemm.c.buffer);
    });
    int registers = 0;
    for (const ir::Buffer& sums : accumulators)
      registers += layout::slot_count(schedule.fragment_layouts.at(sums).registers);
    most = std::max(most, registers);
  });
  return most;
}

}  // namespace

Obstacle tma_obstacle(const ir::Copy& copy, const ir::Region& global, const Schedule& schedule) {
  const std::string& name = global.buffer->name;
  const ViewClass& view = schedule.views.at(global.buffer);
  const int group = 16 / size_of(global.buffer->dtype);
  if (!copy.allow_tma) return {"the copy opts out", "leave the copy's tma option on"};
  if (!global.buffer->fixed_strides.empty()) return {fmt::format("the address of {} isn't known at launch", name)};
  if (global.axes.empty() || global.axes.size() > 5) {
    return {fmt::format("{} has {} dimensions, not 1 to 5", name, global.axes.size()),
            fmt::format("give {} from 1 to 5 dimensions", name)};
  }
  if (view.alignment < 16) {
    return {fmt::format("the rows of {} aren't contiguous and 16-byte aligned", name),
            fmt::format("give {} contiguous rows that each start on 16 bytes: pad them to a multiple of {} elements",
                        name, group)};
  }
  if (!view.mappable) {
    return {fmt::format("{} is empty or has a stride below 1", name), "pass a view that isn't broadcast or reversed"};
  }
  if (!global.axes.back().kept) {
    return {fmt::format("the region doesn't run along the last dimension of {}", name),
            "copy rows, or store the tensor transposed"};
  }
  if (!ir::is_multiple(global.axes.back().start, group)) {
    return {fmt::format("the first column in {} isn't provably a multiple of 16 bytes", name),
            fmt::format("write the first column as a multiple of {}, in i32", group)};
  }
  return {};
}

Obstacle tma_obstacle(const ir::Region& tile, const Schedule& schedule) {
  const std::string& name = tile.buffer->name;
  const layout::SharedLayout& layout = schedule.shared_layouts.at(tile.buffer);
  if (layout.irregular) {
    return {fmt::format("TMA doesn't know the layout that {} is annotated with", name),
            "use row-major order, or tile_to_shape of a swizzle atom"};
  }
  const Box box = box_for(tile, layout);
  if (box.rows * box.columns == 0 || product(shape_of(tile)) > std::int64_t{box.rows} * box.columns * max_boxes) {
    return {fmt::format("the region of {} doesn't split into at most {} aligned boxes", name, max_boxes),
            "copy whole groups of 8 rows, each a multiple of 128 bytes wide"};
  }
  return {};
}

Obstacle lack_of_room_for_producers(const Schedule& schedule, int producer_threads) {
  const int threads = schedule.block.threads + schedule.block.roles * producer_threads;
  if (threads > layout::max_block_threads) return {"the block has no room for a producer", "use fewer threads"};
  // Without setmaxnreg a producer takes as many registers as any other warp.
  const int left = most_registers(threads);
  if (schedule.target.has(Feature::setmaxnreg) || left == most_registers(schedule.block.threads)) return {};
  const int sums = accumulator_registers(schedule);
  if (sums + scalar_registers <= left) return {};
  return {fmt::format("{} has no setmaxnreg, so a producer would leave a thread {} registers, and its sums take {}",
                      schedule.target.name, left, sums),
          "use smaller tiles, or compile for a target with the suffix a"};
}

Obstacle too_many_maps() {
  return {"the kernel has too many tensor maps", "copy fewer tensors, or fewer shapes of tile, in one kernel"};
}

Box box_for(const ir::Region& tile, const layout::SharedLayout& layout) {
  const ir::Axis& across = tile.axes.back();
  const int columns = layout.panel_bytes / layout.element_bytes;
  if (layout.panel_bytes % 16 != 0 || !across.kept || across.size % columns != 0 ||
      !ir::is_multiple(across.start, columns))
    return {};
  if (columns > max_box_side) return {1, largest_side(columns, layout.element_bytes, box_alignment)};
  if (layout.shape.size() == 1) return {1, columns};

  // Every box must start aligned, and so must every matrix of the tile.
  const ir::Axis& down = tile.axes[tile.axes.size() - 2];
  const int aligned_rows = layout.alignment() / std::gcd(layout.alignment(), layout.panel_bytes);
  const bool is_one_panel = product(layout.shape) == std::int64_t{layout.rows()} * columns;
  if (!down.kept || !ir::is_multiple(down.start, aligned_rows) || (!is_one_panel && layout.rows() % aligned_rows != 0))
    return {};
  return {down.size <= max_box_side ? down.size : largest_side(down.size, layout.panel_bytes, layout.alignment()),
          columns};
}

}  // namespace tilejit::passes
