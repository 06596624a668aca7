// Tiles that are annotated with layouts from <tilejit/layout.hpp>.
#include "rig.hpp"

namespace tilejit::test {
namespace {

constexpr int tile_side = 64;

/// Of 64 x 64 halves: forms that TMA and wgmma take, forms that only TMA takes, and forms that neither does.
std::vector<MemoryLayout> layouts() {
  const Coordinates shape{tile_side, tile_side};
  const MemoryLayout fractal = MemoryLayout::row_major({16, 16});
  const MemoryLayout narrow = MemoryLayout::swizzle_atom(64, T::f16);
  return {tile_to_shape(narrow, shape),
          tile_to_shape(MemoryLayout::swizzle_atom(16, T::f16), shape),
          MemoryLayout::row_major(shape),
          tile_to_shape(fractal, shape),
          tile_to_shape(fractal, shape, {1, 0}),
          tile_to_shape(narrow, shape, {1, 0}),
          MemoryLayout::strided(shape, {tile_side + 8, 1}),
          MemoryLayout::strided(shape, {tile_side + 2, 1}),
          MemoryLayout::strided(shape, {1, tile_side + 1}),
          MemoryLayout::row_major(shape).swizzled({4, 2, 4})};
}

T::Tile annotated(const MemoryLayout& layout) {
  T::Tile tile = T::alloc_shared({tile_side, tile_side}, T::f16);
  T::annotate_layout(tile, layout);
  return tile;
}

TEST_CASE("a pipelined product is right in every layout of its shared tiles") {
  Rig rig;
  constexpr int depth = 3 * tile_side;
  const auto product = [](int i, int j) {
    int sum = 0;
    for (int k = 0; k < depth; ++k) sum += scattered(i, k) * scattered(k, j);
    return sum;
  };
  for (const MemoryLayout& layout : layouts()) {
    CAPTURE(layout.to_string());
    rig.check_block(128, [&] {
      const auto A = rig.input({tile_side, depth}, T::f16, scattered),
                 B = rig.input({depth, tile_side}, T::f16, scattered, "B");
      const T::Tile a = annotated(layout), b = annotated(layout), result = annotated(layout);
      const T::Tile sums = T::alloc_fragment({tile_side, tile_side}, T::f32);
      T::clear(sums);
      for (auto k : T::Pipelined(depth / tile_side, {.num_stages = 2})) {
        T::copy(A(0, k * tile_side), a);
        T::copy(B(k * tile_side, 0), b);
        T::gemm(a, b, sums);
      }
      T::copy(sums, result);
      T::copy(result, rig.output({tile_side, tile_side}, T::f16, product));
    });
  }
}

TEST_CASE("elements and regions are right in every layout of a shared tile") {
  Rig rig;
  for (const MemoryLayout& layout : layouts()) {
    CAPTURE(layout.to_string());
    rig.check_block(96, [&] {
      const T::Tile tile = annotated(layout);
      T::copy(rig.input({tile_side, tile_side}, T::f16, [](int i, int j) { return i * 16 + j; }), tile);
      const T::Tensor turned = rig.output({tile_side, tile_side}, T::f16, [](int i, int j) { return j * 16 + i; });
      for (auto [i, j] : T::Parallel(tile_side, tile_side)) turned(i, j) = tile(j, i);
      T::copy(tile(T::slice(5, 20), T::slice(12, 40)),
              rig.output({20, 40}, T::f16, [](int i, int j) { return (i + 5) * 16 + j + 12; }));
    });
  }
}

}  // namespace
}  // namespace tilejit::test
