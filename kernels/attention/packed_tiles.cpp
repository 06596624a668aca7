#include "attention/packed_tiles.hpp"

#include "attention/packed_rows.hpp"

namespace tilejit::kernels {
namespace {

constexpr int lister_threads = 128;

// The columns of the table. Its rows are padded to a multiple of 16 bytes.
constexpr int batch_field = 0, tile_field = 1, first_row_field = 2, count_field = 3, first_other_field = 4,
              others_field = 5, bad_field = 6, slot_fields = 8;

/// The largest of the starts before the block's own, or 0.
T::Expr largest_earlier_start(const T::Tensor& starts, const T::Expr& block) {
  const auto some = T::alloc_fragment({lister_threads}, T::i32, "some");
  const auto largest = T::alloc_shared({1}, T::i32, "largest");
  T::clear(some);
  for (auto earlier : T::Serial(block)) {
    for (auto i : T::Parallel(lister_threads)) some(i) = T::max(some(i), starts(earlier * lister_threads + i));
  }
  T::reduce_max(some, largest);
  return largest(0);
}

}  // namespace

PackedTiles::PackedTiles(const Side& tiled, const Side& other, const T::Expr& bounds, int tile_rows)
    : slots_(T::select(bounds > 1, tiled.rows / tile_rows + bounds - 1, 0)),
      table_(T::alloc_global({slots_, slot_fields}, T::i32, "packed_tiles")) {
  const auto sequences = bounds - 1;
  const auto plan_sequence = [&](const T::Expr& batch, const T::Expr& reached) {
    const PackedRows rows(tiled.starts, tiled.name, batch, reached, tiled.rows);
    const T::Expr &first = rows.first, &last = rows.last;
    const T::Expr other_start = other.starts(batch), other_end = other.starts(batch + 1);
    const auto has_good_others = 0 <= other_start && other_start <= other_end && other_end <= other.rows;
    T::expect(rows.is_padding || has_good_others, PackedRows::rule_for(other.name) + " (sequence, start, end, rows)",
              batch, other_start, other_end, other.rows);

    const auto is_good = rows.is_good && has_good_others;
    const auto first_slot = first / tile_rows + batch;
    const auto end_slot = T::select(batch + 1 < sequences, last / tile_rows + batch + 1, slots_);
    for (auto slot : T::Serial(T::select(batch > 0, first_slot, 0), end_slot)) {
      table_(slot, batch_field) = batch;
      table_(slot, tile_field) = T::max(slot - first_slot, 0);
      table_(slot, first_row_field) = first;
      table_(slot, count_field) = T::select(slot >= first_slot, last - first, 0);
      table_(slot, first_other_field) = T::select(is_good, other_start, 0);
      table_(slot, others_field) = T::select(is_good, other_end - other_start, 0);
      table_(slot, bad_field) = !is_good;
    }
  };

  for (auto block : T::Kernel(T::ceildiv(sequences, lister_threads), {.threads = lister_threads})) {
    const auto earlier = largest_earlier_start(tiled.starts, block);
    for (auto i : T::Parallel(lister_threads)) {
      const auto batch = block * lister_threads + i;
      T::If(batch < sequences, [&] {
        auto reached = T::alloc_var(T::i32, T::max(earlier, 0), "reached");
        for (auto next : T::Serial(block * lister_threads, batch + 1)) reached = T::max(reached, tiled.starts(next));
        plan_sequence(batch, reached);
      });
    }
  }
}

PackedTiles::Slot PackedTiles::at(const T::Expr& slot) const {
  return {table_(slot, batch_field),   table_(slot, tile_field),        table_(slot, first_row_field),
          table_(slot, count_field),   table_(slot, first_other_field), table_(slot, others_field),
          table_(slot, bad_field) != 0};
}

}  // namespace tilejit::kernels
