#pragma once
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// The tiles of queries in a varlen batch, whose lengths the host doesn't know. A kernel of its own checks the starts
/// and lists the tiles in slots. Each sequence has enough slots wherever it starts, and at most one of them is idle.
///
/// Whatever the starts are, no two slots share a query, and no slot has rows outside the tensors.
class PackedTiles {
 public:
  /// One tile, and the rows of its sequence.
  struct Slot {
    T::Expr batch;
    T::Expr tile;  ///< The slot is idle if this lies past the queries.
    T::Expr first_query, queries;
    T::Expr first_key, keys;
    T::Expr is_bad;  ///< The sequence's starts make no sense. It then has no keys.
  };

  /// Traces that kernel. The starts have `bounds` elements, and the tensors `queries` and `keys` rows.
  PackedTiles(const T::Tensor& query_starts, const T::Tensor& key_starts, const T::Expr& bounds, const T::Expr& queries,
              const T::Expr& keys, int tile_rows);

  const T::Expr& slots() const { return slots_; }
  Slot at(const T::Expr& slot) const;

 private:
  T::Expr slots_;
  T::Buffer table_;
};

}  // namespace tilejit::kernels
