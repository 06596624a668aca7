#include <tilejit/lang/escape.hpp>
#include <tilejit/layout.hpp>

#include "compiler/layout/api/access.hpp"
#include "compiler/layout/shared_layout.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

void check_offsets(const MemoryLayout& layout, const std::function<int(int, int)>& formula) {
  std::vector<int> got, want;
  for (int row = 0; row < layout.shape()[0]; ++row) {
    for (int column = 0; column < layout.shape()[1]; ++column) {
      got.push_back(layout.offset({row, column}));
      want.push_back(formula(row, column));
    }
  }
  CHECK(got == want);
}

TEST_CASE("a swizzle atom tiled to a shape is what TMA writes, and the compiler knows it for that") {
  const int width = GENERATE(16, 32, 64, 128);
  const DType dtype = GENERATE(DType::e4m3, DType::f16, DType::f32);
  const int size = size_of(dtype), rows = 24;
  const MemoryLayout tile = tile_to_shape(MemoryLayout::swizzle_atom(width, dtype), {rows, 256 / size});
  check_offsets(tile, [&](int row, int column) {
    const int linear = column * size / width * rows * width + row * width + column * size % width;
    return (linear ^ ((linear >> 7 & (width / 16 - 1)) << 4)) / size;
  });
  const layout::SharedLayout shared = layout::as_shared(detail::LayoutAccess::of(tile), size);
  CHECK(shared.has_wgmma_form());
  CHECK(shared.panel_bytes == width);
}

TEST_CASE("tile_to_shape makes fractal formats, in either order") {
  const MemoryLayout fractal = MemoryLayout::row_major({16, 16});
  const MemoryLayout nz = tile_to_shape(fractal, {48, 32});
  CHECK(nz.to_string() == "((16,3),(16,2)):((16,256),(1,768))");
  check_offsets(nz, [](int i, int j) { return (j / 16 * 3 + i / 16) * 256 + i % 16 * 16 + j % 16; });
  check_offsets(tile_to_shape(fractal, {48, 32}, {1, 0}),
                [](int i, int j) { return (i / 16 * 2 + j / 16) * 256 + i % 16 * 16 + j % 16; });
  CHECK(tile_to_shape(fractal, {2, 3, 48, 32}).offset({1, 2, 17, 18}) == 5 * 48 * 32 + nz.offset({17, 18}));
}

TEST_CASE("the notation reads back, and so does CuTe's") {
  const MemoryLayout tile = tile_to_shape(MemoryLayout::swizzle_atom(128, DType::f16), {64, 128});
  CHECK(tile.to_string() == "Sw<3,3,3> o ((8,8),(64,2)):((64,512),(1,4096))");
  CHECK(MemoryLayout::parse(tile.to_string()) == tile);
  CHECK(MemoryLayout::parse(" Sw<3, 3, 3> o _0 o ((_8,(_2,_4)), (_64,_2)) : ((_64,(_512,_1024)), (_1,_4096))") == tile);
  CHECK(tile.swizzled({}) != tile);
  CHECK(MemoryLayout::parse("8:2").offset({3}) == 6);
}

TEST_CASE("what is no memory layout is refused") {
  for (const char* text : {"", "(8,8)", "(8,8):(1,8", "(8,):(1,)", "(8,8):(1,8))", "Sw<3,3> o 8:1", "9999999999:1"})
    CHECK_THROWS_WITH(MemoryLayout::parse(text), contains("is due at character"));
  CHECK_THROWS_WITH(MemoryLayout::parse("((2,4),8):(1,8)"), contains("nested alike"));
  CHECK_THROWS_WITH(MemoryLayout::parse("(0,8):(1,8)"), contains("an extent of 0"));
  CHECK_THROWS_WITH(MemoryLayout::parse("8:-1"), contains("a stride of -1"));
  CHECK_THROWS_WITH(MemoryLayout::parse("(65536,65536):(1,1)"), contains("more than 1048576 elements"));
  CHECK_THROWS_WITH(MemoryLayout::parse("8:2000000000"), contains("offsets reach past"));
  CHECK_THROWS_WITH(MemoryLayout::parse("Sw<3,3,2> o 8:1"), contains("bits <= shift"));
  CHECK_THROWS_WITH(MemoryLayout::strided({8, 8}, {1}), contains("a stride for each"));
  CHECK_THROWS_WITH(MemoryLayout::row_major({}), contains("can't have the shape"));
  CHECK_THROWS_WITH(MemoryLayout::swizzle_atom(48, DType::f16), contains("no swizzle atom of 48"));
  const MemoryLayout atom = MemoryLayout::row_major({8, 64});
  CHECK_THROWS_WITH(tile_to_shape(atom, {12, 64}), contains("8x64 atom can't cover 12x64"));
  CHECK_THROWS_WITH(tile_to_shape(atom, {64}), contains("can't cover"));
  CHECK_THROWS_WITH(tile_to_shape(atom, {8, 64}, {0, 0}), contains("each of the dimensions"));
  CHECK_THROWS_WITH(atom.offset({0}), contains("no element"));
}

TEST_CASE("a swizzle, or padding, removes the bank conflicts of ldmatrix") {
  const ThreadLayout a = TiledMma::atom("m16n8k16").over_warps(2, 2).over_tile(64, 64, 64).a();
  const auto cost = [&](const MemoryLayout& tile) {
    const auto [ways, wavefronts, ideal] = TiledCopy::matrices(a, tile, DType::f16).bank_conflicts();
    CHECK(ideal == 4 * 8 * 4);  // warps, instructions and matrices
    CHECK(wavefronts == ways * ideal);
    return ways;
  };
  CHECK(cost(MemoryLayout::row_major({64, 64})) == 8);
  CHECK(cost(tile_to_shape(MemoryLayout::row_major({16, 16}), {64, 64})) == 2);
  CHECK(cost(tile_to_shape(MemoryLayout::swizzle_atom(128, DType::f16), {64, 64})) == 1);
  CHECK(cost(MemoryLayout::strided({64, 64}, {72, 1})) == 1);
}

TEST_CASE("lanes that ask for one word don't conflict") {
  const auto cost = [](int bytes, bool is_load, auto address) {
    layout::WarpAccess access{.bytes = bytes, .is_plain_load = is_load};
    for (int lane = 0; lane < 32; ++lane) access.addresses[lane] = address(lane);
    return layout::cost_of(access).wavefronts;
  };
  CHECK(cost(4, true, [](int) { return 64; }) == 1);
  CHECK(cost(1, true, [](int lane) { return lane; }) == 1);
  CHECK(cost(4, true, [](int lane) { return 8 * lane; }) == 2);
  CHECK(cost(4, true, [](int lane) { return 128 * lane; }) == 32);
  CHECK(cost(16, true, [](int lane) { return 16 * lane; }) == 4);
  CHECK(cost(16, true, [](int lane) { return 16 * (lane / 2); }) == 2);
}

TEST_CASE("retile regroups a thread's registers so that each vector is contiguous in memory") {
  // Each thread has a 2x2 block, numbered along its rows; memory runs along the columns.
  const ThreadLayout fragment =
      ThreadLayout::from_digits({8, 16}, {.threads = {{4, 0, 2}, {8, 1, 2}}, .registers = {{2, 1, 1}, {2, 0, 1}}});
  const TiledCopy copy = TiledCopy::vectors(fragment, MemoryLayout::strided({8, 16}, {1, 8}), DType::f32);
  CHECK(copy.to_string() == "8-byte vectors");
  using Cells = std::vector<std::vector<Cell>>;
  CHECK(copy.retile(5) == Cells{{{5, 0, {2, 2}}, {5, 2, {3, 2}}}, {{5, 1, {2, 3}}, {5, 3, {3, 3}}}});
  using Places = std::vector<std::vector<Placement>>;
  CHECK(copy.partition(5) == Places{{{{2, 2}, 18}, {{3, 2}, 19}}, {{{2, 3}, 26}, {{3, 3}, 27}}});
}

TEST_CASE("the partitions of a ragged tile cover each element once") {
  const ThreadLayout fragment = ThreadLayout::coalesced({13, 40}, 64, DType::f16);
  const TiledCopy copy = TiledCopy::vectors(fragment, MemoryLayout::row_major({13, 40}), DType::f16);
  CHECK(copy.to_string() == "16-byte vectors");
  std::vector<int> visits(13 * 40);
  for (int thread = 0; thread < 64; ++thread) {
    for (const auto& run : copy.partition(thread)) {
      for (const Placement& place : run) ++visits.at(place.offset);
    }
  }
  CHECK(visits == std::vector(13 * 40, 1));
}

TEST_CASE("a copy that the instruction can't make is refused") {
  const ThreadLayout c = TiledMma::atom("m16n8k16").c();
  const MemoryLayout tile = MemoryLayout::row_major({16, 8});
  CHECK(TiledCopy::matrices(c, tile, DType::f16).to_string() == "ldmatrix.x2");
  CHECK_THROWS_WITH(TiledCopy::matrices(c, tile, DType::f16, 4), contains("groups of 4"));
  CHECK_THROWS_WITH(TiledCopy::matrices(c, tile, DType::f32), contains("can't join"));
  CHECK_THROWS_WITH(TiledCopy::matrices(c, MemoryLayout::strided({16, 8}, {9, 1}), DType::f16), contains("aligned"));
  CHECK_THROWS_WITH(TiledCopy::vectors(c, tile, DType::f16, 16), contains("The widest are 4-byte vectors"));
  CHECK_THROWS_WITH(TiledCopy::vectors(c, tile, DType::f16, 6), contains("powers of two from 2 to 16"));
  CHECK_THROWS_WITH(TiledCopy::vectors(c, MemoryLayout::row_major({8, 16}), DType::f16), contains("one shape"));
  CHECK_THROWS_WITH(ThreadLayout::from_digits({8}, {.threads = {{4, 0, 1}}}), contains("covers 4 of the 8"));
  CHECK_THROWS_WITH(ThreadLayout::coalesced({8}, 0, DType::f16), contains("from 1 to 1024 threads"));
}

}  // namespace
}  // namespace tilejit::test
