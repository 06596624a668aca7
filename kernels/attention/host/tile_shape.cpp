#include "attention/host/tile_shape.hpp"

#include <bit>
#include <numeric>
#include <tilejit/lang.hpp>

#include "host/checks.hpp"

namespace tilejit::kernels {
namespace {

constexpr int half_bytes = 2, widest_sums = 256;

int shared_bytes_of(const TileShape& tile, const Heads& heads, int stages) {
  const int key_width = tile.stored_width(heads.size), value_width = tile.stored_width(heads.value_size);
  const int loaded = tile.columns * (key_width + (heads.values_in_keys ? 0 : value_width)) * size_of(heads.kv_dtype);
  const int widened = heads.is_quantized() ? tile.columns * (key_width + value_width) : 0;
  const int weights = tile.splits_rows(heads) ? 0 : tile.rows * tile.columns;
  constexpr int barrier_bytes = 1024;
  return stages * loaded + (tile.rows * key_width + widened + weights) * half_bytes + barrier_bytes;
}

}  // namespace

int TileShape::width(int head_size) const {
  const int unit = is_flat() ? warpgroup_rows : 16;
  return lang::ceildiv(head_size, unit) * unit;
}

int TileShape::stored_width(int head_size) const {
  return width(head_size) % 32 == 0 ? width(head_size) : lang::ceildiv(head_size, 64) * 64;
}

bool TileShape::halves_values(const Heads& heads) const { return !is_flat() && heads.value_size > widest_sums; }

int TileShape::threads(const Heads& heads) const { return halves_values(heads) ? 256 : std::max(2 * rows, 128); }

TileShape TileShape::shrunk(const Heads& heads, int shared_bytes) const {
  constexpr int step = 16;
  TileShape tile = *this;
  const auto fits = [&](int with_columns, int with_stages) {
    return shared_bytes_of({tile.rows, with_columns, stages}, heads, with_stages) <= shared_bytes;
  };
  while (tile.rows > warpgroup_rows && !fits(2 * step, 2)) tile.rows -= warpgroup_rows;
  while (tile.rows > step && !fits(step, 1)) tile.rows = tile.rows > 32 ? 32 : step;
  while (tile.columns > step && !fits(tile.columns, 2)) tile.columns -= step;
  while (tile.stages > 2 && !fits(tile.columns, tile.stages)) --tile.stages;
  return tile;
}

int TileShape::even_columns(const Visibility& visibility) const {
  return std::gcd(static_cast<int>(std::bit_floor(static_cast<unsigned>(columns))), visibility.mask_block);
}

void TileShape::check(std::string_view operation, const Visibility& visibility) const {
  require(columns > 0 && columns <= 256 && columns % 16 == 0, operation, "tile_keys", columns,
          "a multiple of 16 up to 256");
  require(visibility.mask_block % columns == 0, operation, "tile_keys", columns, "a divisor of mask_block");
  require(stages > 0, operation, "stages", stages, "positive");
}

TileShape tallest_tile(const Heads& heads) {
  constexpr int stages = 2;
  if (heads.size <= 64) return {192, 128, stages};
  if (heads.value_size <= 128) return {128, 128, stages};
  if (heads.value_size <= widest_sums) return {128, heads.value_size <= 192 ? 96 : 80, stages};
  return {TileShape::warpgroup_rows, 64, stages};
}

void check_shared_bytes(std::string_view operation, int shared_bytes) {
  require(shared_bytes >= 48 * 1024, operation, "shared_bytes", shared_bytes, "49152 or more");
}

}  // namespace tilejit::kernels
