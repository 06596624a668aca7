#pragma once
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// A shared tile in row-major order.
inline T::Tile alloc_unswizzled(const T::Extents& shape, DType dtype, std::string_view name) {
  T::Tile tile = T::alloc_shared(shape, dtype, name);
  T::annotate_swizzle(tile, 0);
  return tile;
}

}  // namespace tilejit::kernels
