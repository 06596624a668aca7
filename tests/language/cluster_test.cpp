// Clusters, teams and early starts.
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

double scattered_product(int row, int column, int depth) {
  int sum = 0;
  for (int k = 0; k < depth; ++k) sum += scattered(row, k) * scattered(k, column);
  return sum;
}

/// Tiles of 64 x 64, whose epilogue takes a residual and a transposed read through shared memory.
void multiply(Rig& rig, int depth, bool persistent, T::KernelOptions options) {
  constexpr int rows = 200;
  constexpr int columns = 128;
  const auto a = rig.input({rows, 160}, T::f16, [&](int i, int k) { return k < depth ? scattered(i, k) : 0; });
  const auto b = rig.input({160, columns}, T::f16, scattered);
  const auto residual = rig.input({columns, rows}, T::f16, scattered);
  const auto steps = rig.input({1}, T::i32, T::ceildiv(depth, 32));
  const auto c = rig.output({rows, columns}, T::f32,
                            [&](int i, int j) { return scattered_product(i, j, depth) + scattered(j, i); });
  for (auto [bx, by] : persistent ? T::Persistent(4, 2, options) : T::Kernel(4, 2, options)) {
    auto a_tile = T::alloc_shared({64, 32}, T::f16);
    auto b_tile = T::alloc_shared({32, 64}, T::f16);
    auto sums = T::alloc_fragment({64, 64}, T::f32);
    T::clear(sums);
    for (auto k : T::Pipelined(steps(0), {.num_stages = 3})) {
      T::copy(a(64 * bx, 32 * k), a_tile);
      T::copy(b(32 * k, 64 * by), b_tile);
      T::gemm(a_tile, b_tile, sums);
    }
    auto extra = T::alloc_shared({64, 64}, T::f16);
    T::copy(residual(64 * by, 64 * bx), extra, {.tma = depth % 2 == 0});
    for (auto [i, j] : T::Parallel(64, 64)) sums(i, j) += extra(j, i);
    T::copy(sums, c(64 * bx, 64 * by));
  }
}

}  // namespace

TEST_CASE("clusters and teams leave a product as it is") {
  Rig rig;
  for (const int depth : {0, 33, 160}) {
    CAPTURE(depth);
    rig.check([&] { multiply(rig, depth, false, {.cluster = 4}); });
    rig.check([&] { multiply(rig, depth, true, {.cluster = 2, .teams = 2, .early_start = true}); });
    rig.check([&] { multiply(rig, depth, true, {.teams = 3}); });
  }
}

TEST_CASE("every block of a cluster reads an operand of several panels along N") {
  Rig rig;
  rig.check([&] {
    const auto a = rig.input({128, 32}, T::f16, scattered);
    const auto b = rig.input({32, 128}, T::f16, scattered);
    const auto c = rig.output({128, 128}, T::f32, [](int i, int j) { return scattered_product(i, j, 32); });
    for (auto bx : T::Kernel(2, {.cluster = 2})) {
      auto a_tile = T::alloc_shared({64, 16}, T::f16);
      auto b_tile = T::alloc_shared({16, 128}, T::f16);
      auto sums = T::alloc_fragment({64, 128}, T::f32);
      for (auto k : T::Pipelined(2)) {
        T::copy(a(64 * bx, 16 * k), a_tile);
        T::copy(b(16 * k, 0), b_tile);
        T::gemm(a_tile, b_tile, sums, {.clear_accum = k == 0});
      }
      T::copy(sums, c(64 * bx, 0));
    }
  });
}

TEST_CASE("teams keep their places in a ring when tiles take different numbers of iterations") {
  Rig rig;
  rig.check([&] {
    const auto x = rig.input({8, 64}, T::f32, [](int k, int j) { return k + j; });
    const auto out = rig.output({300, 64}, T::f32,
                                [](int tile, int j) { return tile % 7 * (tile % 7 - 1) / 2 + tile % 7 * (63 - j); });
    for (auto tile : T::Persistent(300, {.threads = 64, .teams = 2})) {
      auto row = T::alloc_shared({64}, T::f32);
      auto sum = T::alloc_fragment({64}, T::f32);
      T::clear(sum);
      for (auto k : T::Pipelined(tile % 7, {.num_stages = 2})) {
        T::copy(x(k, T::all), row);
        for (auto j : T::Parallel(64)) sum(j) += row(63 - j);
      }
      T::copy(sum, out(tile, T::all));
    }
  });
}

TEST_CASE("every block of a cluster gets the cluster's reduction, round after round") {
  Rig rig;
  constexpr int rows = 5;
  constexpr int rounds = 6;
  const auto kernel = [&](int blocks, int width, DType dtype, int threads) {
    const auto total = [=](int round, int n) {
      const int cluster = n / rows / blocks;
      int sum = 0;
      for (int j = 0; j < blocks * width; ++j) sum += scattered(round * rows + n % rows, cluster * blocks * width + j);
      return sum;
    };
    const auto x = rig.input({rounds * rows, 2 * blocks * width}, dtype, scattered);
    const auto sums = rig.output({rounds, 2 * blocks * rows}, dtype, total);
    const auto last = rig.output({2 * blocks}, dtype, [=](int block) { return (block / blocks + 1) * blocks - 1; });
    for (auto bx : T::Kernel(2 * blocks, {.threads = threads, .cluster = blocks})) {
      auto part = T::alloc_fragment({rows, width}, dtype);
      auto sum = T::alloc_fragment({rows}, dtype);
      for (auto round : T::Serial(rounds)) {
        T::copy(x(round * rows, bx * width), part);
        T::reduce_sum(part, sum, {.cluster = true});
        T::copy(sum, sums(round, bx * rows));
      }
      auto own = T::alloc_fragment({1}, dtype);
      auto top = T::alloc_shared({1}, dtype);
      T::fill(own, bx);
      T::reduce_max(own, top, {.cluster = true});
      last(bx) = top(0);
    }
  };
  rig.check([&] { kernel(1, 8, T::f32, 64); });
  if (rig.device().traits().capability < 90) {
    CHECK_THROWS_WITH(Jit("sums", [&] { kernel(2, 8, T::f32, 64); })().source("sm_80"),
                      contains("a reduction across a cluster needs sm_90 or later"));
    return;
  }
  rig.check([&] { kernel(2, 8, T::f32, 64); });
  rig.check([&] { kernel(3, 33, T::f64, 96); });
  rig.check([&] { kernel(8, 512, T::i32, 128); });
}

TEST_CASE("a kernel that starts early sees all that the last one wrote") {
  Rig rig;
  constexpr int count = 4096;
  rig.check([&] {
    const auto x = rig.input({count}, T::i32, [](int n) { return n; });
    const auto out = rig.output({count}, T::i32, [=](int n) { return 2 * (count - 1 - n); });
    const auto doubled = T::alloc_global({count}, T::i32);
    for (auto bx : T::Kernel(count / 256)) {
      for (auto i : T::Parallel(256)) doubled(256 * bx + i) = 2 * x(256 * bx + i);
    }
    for (auto bx : T::Kernel(count / 256, {.early_start = true})) {
      for (auto i : T::Parallel(256)) out(256 * bx + i) = doubled(count - 1 - 256 * bx - i);
    }
  });
}

TEST_CASE("a grid that can't be cut into its clusters or teams is refused") {
  const auto traced = [](bool persistent, T::KernelOptions options) {
    Jit("grid", [=] {
      for (auto bx : persistent ? T::Persistent(6, options) : T::Kernel(6, options)) T::print("block", bx);
    })();
  };
  CHECK_THROWS_WITH(traced(false, {.cluster = 9}), contains("Kernel: cluster is 9, but it must be from 1 to 8."));
  CHECK_THROWS_WITH(traced(false, {.cluster = 4}),
                    contains("is 6, but it must be a multiple of the cluster's 4 blocks"));
  CHECK_THROWS_WITH(traced(false, {.teams = 2}), contains("only a Persistent block has several tiles"));
  CHECK_THROWS_WITH(traced(true, {.threads = 512, .teams = 3}), contains("must be from 1 to 2 with 512 threads each"));
}

}  // namespace tilejit::test
