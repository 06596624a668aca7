// How the tiles of one operand cover its M or N.
#pragma once
#include <cstdint>
#include <vector>

namespace tilejit::kernels {

/// TMA takes four times as long over a row outside its tensor as over one inside, and the slowest tile ends the
/// product. So tiles that may overhang are loaded in pieces, and a piece that lies outside repeats the operand's first
/// rows instead. Sums from there are never stored.
struct GemmSide {
  int extent;  ///< If `is_dynamic`, a typical one.
  bool is_dynamic;
  int tile;
  int grain;               ///< Pieces are multiples of this, which divides `tile`.
  std::int64_t row_bytes;  ///< Along the part of K that one block takes.

  /// Their sizes, which add up to `tile`.
  std::vector<int> pieces() const;
  /// Those that the last tile still loads from outside.
  int rows_outside() const;
};

}  // namespace tilejit::kernels
