// Cutting a copy into TMA boxes.
#pragma once
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// The map that moves `rows` x `columns` of the region at a time.
int tensor_map_for(Context& context, const ir::Region& global, int rows, int columns, int swizzle_bytes);

/// Innermost first.
std::vector<Expr> tma_coordinates(const ir::Region& global, const std::vector<Expr>& position);

/// Stores one box, unless a coordinate has wrapped round: a TMA store takes no negative one.
void store_box(Context& context, const thread::TmaStore& store);

using BoxMove = std::function<void(int map, const std::vector<Expr>& coordinates, const thread::Address& shared)>;

/// Covers a region of a tile and a region of a global that has the same shape.
void for_each_box(Context& context, const ir::Region& global, const ir::Region& tile, const BoxMove& move);

}  // namespace tilejit::lower
