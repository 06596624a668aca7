// Which rows each tile of a grouped GEMM has. Only the GPU knows.
#pragma once
#include "gemm/operands.hpp"

namespace tilejit::kernels {

/// A table of tiles, none of which crosses the end of a group.
class GroupTiles {
 public:
  GroupTiles(const T::Expr& rows, int groups, int tile_rows);

  /// Traces a kernel that writes it.
  void trace(const T::Buffer& group_sizes) const;
  /// Writes a block's share of it, in a kernel of so many blocks and threads.
  void write(const std::function<T::Expr(const T::Expr& group)>& size_of, const T::Expr& block, const T::Expr& blocks,
             int threads) const;

  /// How many tiles there can be, and how many there are.
  const T::Expr& most() const { return most_; }
  T::Expr count() const { return totals_(0); }
  /// Where the last group ends.
  T::Expr end() const { return totals_(1); }
  TilePlace place(const T::Expr& tile, const T::Expr& column) const;

  /// Tiles of one group that should run together, so that its weights are read once for them all.
  struct Patch {
    T::Expr first, size;
  };
  Patch patch_of(const T::Expr& tile) const;

 private:
  const T::Expr rows_;
  const int groups_, tile_rows_;
  const T::Expr most_;
  const T::Buffer totals_, table_;
};

}  // namespace tilejit::kernels
