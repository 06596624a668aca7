#pragma once
#include "compiler/lang/tracer.hpp"

namespace tilejit::lang {

/// An extent that the launcher can compute: of a tensor, a workspace or a grid.
ir::Expr to_launch_extent(Tracer& tracer, const Term& extent, std::string_view what);

/// What the user declared a read outside the buffer to give; null for 0.
ir::Expr outside_value(Tracer& tracer, const ir::Buffer& buffer);

/// Refuses a tile, a region or a `Parallel` loop of too many dimensions or elements.
void check_tile_size(const std::vector<int>& shape, std::string_view what, Location where);

void check_rank(std::size_t rank, std::string_view what, Location where);
void check_alignment(std::string_view name, int alignment, DType dtype, Location where);

/// The bytes of a row of packed elements. Throws unless they are provably whole.
ir::Expr packed_row(std::string_view name, const ir::Expr& extent, DType dtype, Location where);

}  // namespace tilejit::lang
