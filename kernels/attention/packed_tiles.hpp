#pragma once
#include <string>
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// The tiles of a varlen batch's queries, or of its keys, whose lengths the host doesn't know. A kernel of its own
/// checks the starts and lists the tiles in slots. Each sequence has enough slots wherever it starts, and at most one
/// of them is idle.
///
/// Whatever the starts are, no two slots share a row, and no slot has rows outside the tensors.
class PackedTiles {
 public:
  /// The queries or the keys.
  struct Side {
    T::Tensor starts;
    T::Expr rows;
    std::string name;  ///< "query" or "key".
  };

  /// One tile, and its sequence's rows on both sides.
  struct Slot {
    T::Expr batch;
    T::Expr tile;  ///< The slot is idle if this lies past the rows.
    T::Expr first_row, rows;
    T::Expr first_other_row, other_rows;
    T::Expr is_bad;  ///< The sequence's starts make no sense. It then has no other rows.
  };

  /// Traces that kernel. The starts have `bounds` elements.
  PackedTiles(const Side& tiled, const Side& other, const T::Expr& bounds, int tile_rows);

  const T::Expr& slots() const { return slots_; }
  Slot at(const T::Expr& slot) const;

 private:
  T::Expr slots_;
  T::Buffer table_;
};

}  // namespace tilejit::kernels
