#include "gemm/groups.hpp"

#include <bit>

namespace tilejit::kernels {
namespace {

// The columns of the table.
constexpr int group_field = 0, row_field = 1, rows_field = 2, patch_field = 3, patch_size_field = 4, fields = 5;

constexpr int largest_patch = 16;

}  // namespace

GroupTiles::GroupTiles(const T::Expr& rows, int groups, int tile_rows)
    : rows_(rows),
      groups_(groups),
      tile_rows_(tile_rows),
      most_(T::min(rows / tile_rows + groups, rows)),
      totals_(T::alloc_global({2}, T::i32, "group_totals")),
      table_(T::alloc_global({most_, fields}, T::i32, "group_tiles")) {}

void GroupTiles::trace(const T::Buffer& group_sizes) const {
  constexpr int threads = 256;
  const T::Expr blocks = T::ceildiv(most_, threads);
  for (auto block : T::Kernel(blocks, {.threads = threads, .early_start = true}))
    write([&](const T::Expr& group) { return group_sizes(group); }, block, blocks, threads);
}

void GroupTiles::write(const std::function<T::Expr(const T::Expr& group)>& size_of, const T::Expr& block,
                       const T::Expr& blocks, int threads) const {
  // Element g of both arrays says where group g ends. Empty groups fill them up to a power of two.
  const int places = static_cast<int>(std::bit_ceil(static_cast<unsigned>(groups_)));
  const auto row_ends = T::alloc_shared({places}, T::i64, "row_ends");
  const auto tile_ends = T::alloc_shared({places}, T::i32, "tile_ends");
  const auto end_of = [&](const T::Expr& group) {
    const auto end = T::cast(T::i32, T::min(row_ends(T::clamp(group, 0, places - 1)), rows_));
    return T::select(group < 0, 0, end);
  };
  const auto tiles_of = [&](const T::Expr& group) { return T::ceildiv(end_of(group) - end_of(group - 1), tile_rows_); };
  for (auto group : T::Parallel(places)) row_ends(group) = T::select(group < groups_, T::max(size_of(group), 0), 0);
  T::cumsum(row_ends, row_ends);
  for (auto group : T::Parallel(places)) tile_ends(group) = tiles_of(group);
  T::cumsum(tile_ends, tile_ends);

  for (auto round : T::Serial(T::ceildiv(most_, T::max(blocks, 1) * threads))) {
    for (auto i : T::Parallel(threads)) {
      const auto tile = (round * blocks + block) * threads + i;
      auto group = T::alloc_var(T::i32, 0, "group");
      for (int step = places / 2; step > 0; step /= 2) group += T::select(tile_ends(group + step - 1) <= tile, step, 0);
      T::If(tile < tile_ends(group), [&] {
        const auto tiles = tiles_of(group), in_group = tile - tile_ends(group) + tiles;
        const auto row = end_of(group - 1) + in_group * tile_rows_;
        const auto patch = T::ceildiv(tiles, T::ceildiv(tiles, largest_patch)), in_patch = in_group % patch;
        table_(tile, group_field) = group;
        table_(tile, row_field) = row;
        table_(tile, rows_field) = end_of(group) - row;
        table_(tile, patch_field) = tile - in_patch;
        table_(tile, patch_size_field) = T::min(patch, tiles - in_group + in_patch);
      });
    }
  }
  T::If(block == 0, [&] {
    totals_(0) = tile_ends(places - 1);
    totals_(1) = end_of(places - 1);
  });
}

GroupTiles::Patch GroupTiles::patch_of(const T::Expr& tile) const {
  return {table_(tile, patch_field), T::clamp(table_(tile, patch_size_field), 1, largest_patch)};
}

TilePlace GroupTiles::place(const T::Expr& tile, const T::Expr& column) const {
  return {table_(tile, group_field), table_(tile, row_field), column, table_(tile, rows_field)};
}

}  // namespace tilejit::kernels
