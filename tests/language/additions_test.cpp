// Tiles added to tensors, by the instruction that each target has for it.
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

/// The inputs of these tests are 0 or 1 on the left and -1 to 1 on the right, so that bf16 holds every sum.
int left_factor(int row, int k) { return (row + 3 * k) % 5 == 0 ? 1 : 0; }
int right_factor(int k, int column) { return scattered(k, column) / 2; }

int partial_product_at(int row, int column, int depth) {
  int sum = 0;
  for (int k = 0; k < depth; ++k) sum += left_factor(row, k) * right_factor(k, column);
  return sum;
}

struct Addition {
  int tile_rows;
  int tile_columns;
  int threads;
  int columns;  ///< Of the tensor, whose last tiles overhang it.
};

}  // namespace

TEST_CASE("each iteration of each block adds its product to a tensor") {
  Rig rig;
  constexpr int depth = 16, blocks = 2, tiles = 3;
  // The second is multiplied as its transpose, and the last one's rows don't start on 16 bytes.
  for (const Addition size : {Addition{64, 64, 128, 64}, {8, 64, 128, 64}, {64, 32, 128, 24}, {32, 16, 64, 13}}) {
    for (const DType dtype : {T::f32, T::f16, T::bf16}) {
      CAPTURE(size.tile_rows, size.columns, name_of(dtype));
      const int rows = tiles * size.tile_rows - 3;
      rig.check([&] {
        const auto A = rig.input({rows, depth}, T::f16, left_factor);
        const auto B = rig.input({depth, size.tile_columns}, T::f16, right_factor);
        const auto sums = rig.updated({rows, size.columns}, dtype, 1,
                                      [&](int i, int j) { return 1 + blocks * partial_product_at(i, j, depth); });
        for (auto block : T::Kernel(blocks, {.threads = size.threads})) {
          const auto a = T::alloc_shared({size.tile_rows, depth}, T::f16);
          const auto b = loaded(Space::shared, B, {depth, size.tile_columns});
          const auto c = T::alloc_fragment({size.tile_rows, size.tile_columns}, T::f32);
          for (auto tile : T::Pipelined(tiles, {.num_stages = 2})) {
            T::copy(A(tile * size.tile_rows, 0), a);
            T::gemm(a, b, c, {.clear_accum = true});
            T::atomic_add(sums(tile * size.tile_rows, 0), c);
          }
        }
      });
    }
  }
}

TEST_CASE("a tile is added again and again to one place, from a start that may be negative") {
  Rig rig;
  for (const Space space : both_spaces) {
    for (const DType dtype : {T::f32, T::f16, T::bf16}) {
      CAPTURE(space, name_of(dtype));
      rig.check([&] {
        // Block 0 starts 8 rows before the tensor, and block 1 on its first.
        const auto sums = rig.updated({16, 64}, dtype, 0, [](int i, int j) {
          return 3 * (scattered(i, j) + 1) + (i < 8 ? 3 * (scattered(i + 8, j) + 1) : 0);
        });
        const auto x = rig.input({16, 64}, dtype, scattered);
        for (auto block : T::Kernel(2)) {
          const auto tile = allocate(space, {16, 64}, dtype);
          for (auto round : T::Serial(3)) {
            for (auto [i, j] : T::Parallel(16, 64)) tile(i, j) = x(i, j) + round;
            T::atomic_add(sums(8 * block - 8, 0), tile);
          }
        }
      });
    }
  }
}

TEST_CASE("a loop of atomics adds what it computes") {
  Rig rig;
  for (const DType dtype : {T::f32, T::f16, T::bf16}) {
    for (const int columns : {64, 62}) {
      CAPTURE(name_of(dtype), columns);
      rig.check([&] {
        const auto x = rig.input({16, columns}, T::f32, scattered);
        const auto sums = rig.updated({16, columns}, dtype, 1, [](int i, int j) { return 1 + 6 * scattered(i, j); });
        for (auto block : T::Kernel(3)) {
          for (auto [i, j] : T::Parallel(16, 64)) T::atomic_add(sums(i, j), 2 * x(i, j));
        }
      });
    }
  }
}

TEST_CASE("an addition rounds to even, and only atomics on f32 flush subnormals") {
  Rig rig;
  struct Format {
    DType dtype;
    Space space;
    double tiny;
    double coarse;   ///< From here on, neighbours are 2 apart.
    double doubled;  ///< `tiny` added to itself.
  };
  std::vector<Format> formats{{T::f32, Space::fragment, 0x1p-149, 0x1p24, 0},
                              {T::f32, Space::shared, 0x1p-126, 0x1p24, 0x1p-125}};
  if (rig.device().name() == "sim:sm_90a") formats.push_back({T::f32, Space::shared, 0x1p-149, 0x1p24, 0x1p-148});
  for (const Space space : both_spaces)
    formats.insert(formats.end(), {{T::f16, space, 0x1p-24, 2048, 0x1p-23}, {T::bf16, space, 0x1p-133, 256, 0x1p-132}});
  for (const Format& format : formats) {
    CAPTURE(name_of(format.dtype), format.space);
    const auto by_column = [](const Values& three) { return [three](int, int j) { return three[j % 3]; }; };
    rig.check_block(128, [&] {
      const auto terms = rig.input({16, 64}, format.dtype, by_column({format.tiny, 1, 1}));
      const auto sums = rig.updated({16, 64}, format.dtype, by_column({format.tiny, format.coarse, format.coarse + 2}),
                                    by_column({format.doubled, format.coarse, format.coarse + 4}));
      T::atomic_add(sums, loaded(format.space, terms, {16, 64}));
    });
  }
}

TEST_CASE("additions land before a release, and before the block reads them") {
  Rig rig;
  const auto twice = [](int i, int j) { return 2 * scattered(i, j); };
  rig.check([&] {
    const auto x = rig.input({16, 64}, T::f32, scattered);
    const auto sums = rig.updated({16, 64}, T::f32, 0, twice), done = rig.updated({1}, T::i32, 0, 2);
    for (auto block : T::Kernel(2)) {
      T::wait_at_least(done(0), block);
      T::atomic_add(sums, loaded(Space::shared, x, {16, 64}));
      T::atomic_add(done(0), 1, {.order = T::MemoryOrder::release});
    }
  });
  rig.check_block(128, [&] {
    const auto x = rig.input({16, 64}, T::f32, scattered);
    const auto sums = rig.updated({16, 64}, T::f32, scattered, twice), seen = rig.output({16, 64}, T::f32, twice);
    T::atomic_add(sums, loaded(Space::shared, x, {16, 64}));
    for (auto [i, j] : T::Parallel(16, 64)) seen(15 - i, j) = sums(15 - i, j);
  });
}

}  // namespace tilejit::test
