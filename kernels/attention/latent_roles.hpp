#pragma once
#include "attention/paged_piece.hpp"

namespace tilejit::kernels {

/// Calls its last argument for each of a block's pieces. One role `leads`, and writes what the block must write once.
using PieceWalk = std::function<void(bool leads, const std::function<void(const PagedPiece&)>&)>;

/// The body of a kernel for an MLA cache, with warp specialization by hand. One role loads, one turns keys into
/// weights, and one sums the values during the next softmax:
///
///   tensor cores:  Q@K(1)  P@V(0)      Q@K(2)  P@V(1)      ...
///   scores:                softmax(1)          softmax(2)
void attend_by_roles(const Heads& heads, const TileShape& tile, const PieceWalk& for_each_piece);

}  // namespace tilejit::kernels
