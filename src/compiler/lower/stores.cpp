// Accumulators to shared memory, and tiles stored or added to global memory from there.
#include <numeric>

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/boxes.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/lower/runs.hpp"
#include "compiler/lower/warp_tile.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;
using Wait = thread::WaitGroup;

/// Gives the address for a row of the band and a column of the part being stored.
using Locator = std::function<thread::Address(const Expr& row, const Expr& column)>;

/// Stores `columns` columns of a band of an accumulator, from the register `first` on. With `transpose`, each column
/// is contiguous in memory.
void store_band(Context& context, const Expr& lane, const thread::Registers& first, int columns, DType dtype,
                bool transpose, const Locator& locate) {
  if (size_of(dtype) == 2) {
    const auto store = [&](const Expr& column, int matrices) {
      const thread::Registers values = converted(context, advanced(first, column / 2), dtype, 2 * matrices);
      const Expr corner = column + lane / 16 % (matrices / 2) * 8;
      const thread::Address address =
          transpose ? locate(lane / 8 % 2 * 8, corner + lane % 8) : locate(lane % 16, corner);
      context.emit(thread::StoreMatrix{address, values, matrices, transpose});
    };
    context.repeat("n", columns / 16, [&](const Expr& group) { store(group * 16, 4); });
    if (columns % 16 != 0) store(integer(columns - 8), 2);
    return;
  }
  context.repeat("pair", columns / 4, [&](const Expr& pair) {
    const Expr row = lane / 4 + pair % 2 * 8;
    const Expr column = pair / 2 * 8 + lane % 4 * 2;
    const thread::Registers values = converted(context, advanced(first, pair * 2), dtype, 2);
    if (size_of(dtype) == 4 && !transpose)
      return context.emit(thread::WriteVector{locate(row, column), values, 8, boolean(true)});
    context.repeat("v", 2, [&](const Expr& half) {
      context.emit(
          thread::Write{locate(row, column + half), load(values.array, {advanced(values, half).index}), boolean(true)});
    });
  });
}

/// As `store_band`, for 32 columns of 4 bytes under the 128-byte swizzle. There, two neighbouring rows have the same
/// 8 columns in the same banks, so the odd rows start with the other 16.
void store_band_staggered(Context& context, const Expr& lane, const thread::Registers& first, DType dtype,
                          const Locator& locate) {
  const Expr stagger = lane / 4 % 2;
  const thread::Registers values = converted(context, first, dtype, 16);
  context.repeat("pair", 8, [&](const Expr& pair) {
    const thread::Registers chosen{context.declare("staggered", dtype, 2), integer(0)};
    context.repeat("v", 2, [&](const Expr& half) {
      const auto value = [&](const Expr& at) { return load(values.array, {advanced(values, at * 2 + half).index}); };
      context.emit(
          thread::Assign{advanced(chosen, half), select(is_zero(stagger), value(pair), value((pair + 4) % 8))});
    });
    const Expr column = (pair / 2 + stagger * 2) % 4 * 8 + lane % 4 * 2;
    context.emit(thread::WriteVector{locate(lane / 4 + pair % 2 * 8, column), chosen, 8, boolean(true)});
  });
}

WarpTile share_of(const Context& context, const Buffer& fragment, const Expr& warp) {
  const layout::FragmentLayout& layout = context.fragment_layout(fragment);
  return {layout.shape, layout::warp_grid_of(layout).value(), warp};
}

/// Addresses made from this stay where they are used. Lifted out of a loop over tiles, they would hold registers
/// throughout.
Expr unhoistable_lane(Context& context) {
  const Var lane = make_index("lane", layout::warp_size);
  context.emit(thread::Shuffle{lane, context.lane() ^ integer(1), 1});
  return ref(lane);
}

/// The last store from a scratch that lingers may still be reading any part of it.
void await_last_store(Context& context, const BulkStore& store, int parts, int buffers) {
  if (store.lingers && (store.repeats || store.by_threads || parts % buffers != 0))
    context.emit(Wait{store.repeats ? Wait::Kind::bulk : Wait::Kind::bulk_read, 0});
}

/// Some threads' part in moving rows of the scratch to a place in the target.
struct Emptying {
  std::function<std::vector<Expr>(const Expr& row, const Expr& column)> in_scratch;
  int rows;
  Expr first_row, first_column;
  Expr thread;
  int threads;
};

void empty_by_threads(Context& context, const BulkStore& store, const Emptying& part) {
  const Region& target = store.copy.target;
  const int columns = context.shared_layout(store.scratch).shape.back();
  const Axis& across = target.axes.back();
  int width = widest_access(context, target.buffer, across.start, 16 / size_of(store.scratch->dtype));
  if (across.valid) width = widest_access(context, target.buffer, across.valid, width);
  const int runs = columns / width, all = part.rows * runs;
  context.repeat("run", ceil_div(all, part.threads), [&](const Expr& turn) {
    const Expr run = turn * part.threads + part.thread;
    const Expr row = simplify(run / runs), column = simplify(run % runs * width);
    const std::vector position{part.first_row + row, part.first_column + column};
    context.when(simplify(less(run, integer(all))), [&] {
      const thread::Registers values{context.declare("run", store.scratch->dtype, std::max(width, 4)), integer(0)};
      const int moved = width * size_of(store.scratch->dtype) < 4 ? 1 : width;
      read_run(context, {store.scratch, part.in_scratch(row, column), width, moved}, values);
      write_run(context, {target.buffer, indices_at(target, position), width, moved}, values,
                passes::within_valid(target, position));
    });
  });
}

/// Each warp sends its own panels, so no warp waits for another.
void store_through_panels(Context& context, const BulkStore& store) {
  const Region& target = store.copy.target;
  const Expr lane = store.lingers ? unhoistable_lane(context) : context.lane();
  const Expr warp = context.uniform_warp();
  const WarpTile tile = share_of(context, store.copy.source.buffer, warp);
  const layout::SharedLayout& scratch = context.shared_layout(store.scratch);
  const int buffers = scratch.shape[1];
  const int columns = scratch.shape.back();
  const int panels = tile.width() / columns;

  await_last_store(context, store, tile.bands() * panels, buffers);
  context.repeat("m", tile.bands(), [&](const Expr& band) {
    context.repeat("panel", panels, [&](const Expr& panel) {
      const Expr number = band * panels + panel;
      const auto indices = [&](const Expr& row, const Expr& column) {
        return std::vector{warp, number % buffers, row, column};
      };
      context.when(store.lingers ? boolean(true) : less_equal(integer(buffers), number), [&] {
        if (!store.by_threads) context.emit(Wait{Wait::Kind::bulk_read, buffers - 1});
        context.emit(thread::Signal::warp_sync);
      });
      const thread::Registers first{context.registers(store.copy.source.buffer),
                                    WarpTile::register_at(band, panel * columns, tile.width())};
      const Locator locate = [&](const Expr& row, const Expr& column) {
        return address_of(context, store.scratch, indices(row, column));
      };
      if (scratch.element_bytes == 4 && scratch.swizzle_bytes() == 128 && columns == 32) {
        store_band_staggered(context, lane, first, store.scratch->dtype, locate);
      } else {
        store_band(context, lane, first, columns, store.scratch->dtype, false, locate);
      }
      const Expr row = tile.first_row(band), column = tile.first_column() + panel * columns;
      if (!store.by_threads) context.emit(thread::Signal::proxy_fence);
      context.emit(thread::Signal::warp_sync);
      if (store.by_threads)
        return empty_by_threads(context, store, {indices, 16, row, column, lane, layout::warp_size});
      context.when(is_zero(context.lane()), [&] {
        store_box(context,
                  {tensor_map_for(context, target, 16, columns, scratch.swizzle_bytes()),
                   tma_coordinates(target, {row, column}),
                   unswizzled_address_of(context, store.scratch, indices(integer(0), integer(0))), store.copy.adds});
        context.emit(thread::Signal::bulk_commit);
      });
    });
  });
}

/// The warps fill each strip together, and then take its boxes in turn.
void store_through_strips(Context& context, const BulkStore& store) {
  const Region& target = store.copy.target;
  const Expr lane = store.lingers ? unhoistable_lane(context) : context.lane();
  const Expr warp = context.uniform_warp();
  const WarpTile tile = share_of(context, store.copy.source.buffer, warp);
  const layout::SharedLayout& scratch = context.shared_layout(store.scratch);
  const int buffers = scratch.shape[1];
  const int senders = context.schedule().kernel.threads / layout::warp_size / scratch.shape[0];
  const int box_rows = std::gcd(tile.width(), scratch.rows());
  const int box_columns = scratch.panel_bytes / scratch.element_bytes;
  const int panels = scratch.shape.back() / box_columns;
  const int strips = round_up(tile.width(), scratch.rows()) / scratch.rows();

  await_last_store(context, store, strips, buffers);
  for (int strip = 0; strip < strips; ++strip) {
    const int first_row = strip * scratch.rows();
    const int rows = std::min(scratch.rows(), tile.width() - first_row);
    const auto indices = [&](const Expr& row, const Expr& column) {
      return std::vector{tile.column_block(), integer(strip % buffers), row, column};
    };
    if (store.lingers || strip >= buffers) {
      if (!store.by_threads) context.emit(Wait{Wait::Kind::bulk_read, buffers - 1});
      context.barrier();
    }
    context.repeat("m", tile.bands(), [&](const Expr& band) {
      const thread::Registers first{context.registers(store.copy.source.buffer),
                                    WarpTile::register_at(band, integer(first_row), tile.width())};
      store_band(context, lane, first, rows, store.scratch->dtype, true, [&](const Expr& column, const Expr& row) {
        return address_of(context, store.scratch, indices(row, tile.first_row(band) + column));
      });
    });
    if (!store.by_threads) context.emit(thread::Signal::proxy_fence);
    context.barrier();
    if (store.by_threads) {
      empty_by_threads(context, store,
                       {indices, rows, tile.first_column() + first_row, integer(0),
                        warp % senders * layout::warp_size + lane, senders * layout::warp_size});
      continue;
    }
    const int map = tensor_map_for(context, target, box_rows, box_columns, scratch.swizzle_bytes());
    context.when(is_zero(context.lane()), [&] {
      const int boxes = rows / box_rows * panels;
      context.repeat("box", round_up(boxes, senders) / senders, [&](const Expr& turn) {
        const Expr box = turn * senders + warp % senders;
        const Expr row = box / panels * box_rows, column = box % panels * box_columns;
        context.when(less(box, integer(boxes)), [&] {
          store_box(context, {map, tma_coordinates(target, {tile.first_column() + first_row + row, column}),
                              unswizzled_address_of(context, store.scratch, indices(row, column)), store.copy.adds});
        });
      });
      context.emit(thread::Signal::bulk_commit);
    });
  }
}

}  // namespace

void lower_matrix_store(Context& context, const MatrixStore& store) {
  const Buffer& source = store.copy.source.buffer;
  const Region& target = store.copy.target;
  context.comment("copy " + passes::describe(store.copy));
  const WarpTile tile = share_of(context, source, context.thread() / layout::warp_size);
  context.repeat("m", tile.bands(), [&](const Expr& band) {
    const thread::Registers first{context.registers(source), WarpTile::register_at(band, integer(0), tile.width())};
    store_band(context, context.lane(), first, tile.width(), target.buffer->dtype, tile.is_transposed(),
               [&](const Expr& row, const Expr& column) {
                 return address_of(
                     context, target.buffer,
                     indices_at(target, tile.position(tile.first_row(band) + row, tile.first_column() + column)));
               });
  });
}

void lower_bulk_store(Context& context, const BulkStore& store) {
  context.comment((store.copy.adds ? "add " : "copy ") + passes::describe(store.copy));
  if (store.follows_plain_stores && !store.by_threads) context.emit(thread::Signal::global_proxy_fence);
  if (store.in_strips) {
    store_through_strips(context, store);
  } else if (store.scratch) {
    store_through_panels(context, store);
  } else {
    context.when(is_zero(context.thread()), [&] {
      for_each_box(context, store.copy.target, store.copy.source,
                   [&](int map, const std::vector<Expr>& at, const thread::Address& box) {
                     store_box(context, {map, at, box, store.copy.adds});
                   });
      context.emit(thread::Signal::bulk_commit);
    });
  }
  if (!store.lingers && !store.by_threads)
    context.emit(Wait{store.repeats ? Wait::Kind::bulk : Wait::Kind::bulk_read, 0});
}

}  // namespace tilejit::lower
