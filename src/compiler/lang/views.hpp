// Accesses through views become accesses to the buffers that have the memory.
#pragma once
#include <optional>

#include "compiler/lang/tracer.hpp"

namespace tilejit::lang {

struct Place {
  ir::Buffer buffer;
  Position indices;
};

Position with_last(Position indices, const ir::Expr& last);

/// Follows views as far as they keep the dtype. An element outside a view lands outside what it views.
Place place_of(const Tracer& tracer, Place element);

/// Whether the element lies in the memory that it views.
ir::Expr is_inside(const Tracer& tracer, const Place& element);

/// Outside a tensor it gives the bits 0.
ir::Expr read_element(Tracer& tracer, const Place& element, Location where);
void write_element(Tracer& tracer, const Place& element, const ir::Expr& value, Location where);

/// The element in real memory, for an atomic. `what` names that in an error.
Place whole_element(const Tracer& tracer, const Place& element, std::string_view what, Location where);

/// What holds a tile that the user declared; any other view is refused.
ir::Buffer storage_of(const Tracer& tracer, const ir::Buffer& tile, std::string_view what, Location where);

/// Whether an access to `buffer` may touch `root`.
bool reaches(const Tracer& tracer, const ir::Buffer& buffer, const ir::Buffer& root);

/// The same elements as a box of real memory, if they are one. With `reversed`, its dimensions must come the other way
/// round.
std::optional<ir::Region> as_box(const Tracer& tracer, const ir::Region& region, bool reversed = false);

/// The bytes that hold a region of packed elements, if it is made of whole ones.
std::optional<ir::Region> as_bytes(const Tracer& tracer, const ir::Region& region);

/// A view in which dimension `dim` runs over the positions that `indices` holds.
ir::Buffer gathered(Tracer& tracer, const ir::Buffer& buffer, int dim, const ir::Region& indices, Location where);

/// A value's bits, as an unsigned integer of 32 or 64 bits; and the value that has the low bits of such an integer.
ir::Expr to_bits(const ir::Expr& value);
ir::Expr from_bits(DType dtype, const ir::Expr& bits);

}  // namespace tilejit::lang
