#pragma once
#include "attention/host/heads.hpp"

namespace tilejit::kernels {

/// A block's share of attention: so many rows of queries meet so many columns of keys at a time.
struct TileShape {
  static constexpr int warpgroup_rows = 64;
  static constexpr int latent_keys = 576, latent_values = 512;  ///< The widest that MLA's roles have room for.

  int rows;
  int columns;
  int stages;

  /// The compiler transposes such GEMMs, which gives a thread as little as an eighth of the work.
  bool is_flat() const { return rows < warpgroup_rows; }
  /// A head size, padded for the tensor cores.
  int width(int head_size) const;
  /// Of a shared tile. TMA is slow on rows that it must cut into pieces of 32 bytes.
  int stored_width(int head_size) const;
  /// Whether the sums are too wide for one warpgroup's registers, so that two take half of their columns each.
  bool halves_values(const Heads& heads) const;
  /// Whether each warp has whole rows, so that the weights stay in its registers.
  bool splits_rows(const Heads& heads) const { return !is_flat() && !halves_values(heads); }
  int threads(const Heads& heads) const;

  /// With fewer rows, and then fewer columns, where two stages wouldn't fit in shared memory.
  TileShape shrunk(const Heads& heads, int shared_bytes) const;
  /// The most that are a power of two, and lie within one element of a block mask.
  int even_columns(const Visibility& visibility) const;
  void check(std::string_view operation, const Visibility& visibility) const;
};

/// The largest tile whose scores, weights and sums fit in registers.
TileShape tallest_tile(const Heads& heads);

void check_shared_bytes(std::string_view operation, int shared_bytes);

}  // namespace tilejit::kernels
