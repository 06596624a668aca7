// Pipelined means what Serial means.
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

constexpr int row_width = 64;

/// A row in shared memory, and a running sum of such rows.
struct RowSum {
  explicit RowSum(DType dtype) : row(T::alloc_shared({row_width}, dtype)) { T::clear(sum); }

  /// Reads the row backwards, so that no thread gets by on what it copied itself.
  void add(const T::Region& source) const {
    T::copy(source, row);
    for (auto j : T::Parallel(row_width)) sum(j) += row(row_width - 1 - j);
  }

  T::Tile row;
  T::Tile sum = T::alloc_fragment({row_width}, T::f32);
};

}  // namespace

TEST_CASE("a pipeline may have fewer iterations than stages") {
  Rig rig;
  for (const int stages : {2, 4}) {
    for (const bool is_loaded : {false, true}) {
      for (const int iterations : {0, 1, 2, 3, 5}) {
        CAPTURE(stages, is_loaded, iterations);
        rig.check_block(128, [&] {
          const auto x =
              rig.input({8, row_width}, T::f16, [&](int k, int) { return k < iterations ? k + 1 : not_a_number; });
          const auto count = rig.input({1}, T::i32, iterations);
          const RowSum rows(T::f16);
          for (auto k : T::Pipelined(is_loaded ? T::Expr(count(0)) : T::Expr(iterations), {.num_stages = stages})) {
            rows.add(x(k, T::all));
          }
          T::copy(rows.sum, rig.output({row_width}, T::f32, iterations * (iterations + 1) / 2.0));
        });
      }
    }
  }
}

TEST_CASE("a branch that is never taken may load a tile, beside a pipeline") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto x = rig.input({4, row_width}, T::f16, 1);
    const RowSum taken(T::f16), other(T::f16);
    T::If(T::Expr(true), [&] {
      for (auto k : T::Pipelined(4)) taken.add(x(k, T::all));
    }).Else([&] { other.add(x(0, T::all)); });
    T::copy(taken.sum, rig.output({row_width}, T::f32, 4));
  });
}

TEST_CASE("a GEMM that runs an iteration late is over before cp.async fills its slot again") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto a = rig.input({192, 16}, T::f16, 1), b = rig.input({48, 8}, T::f16, [](int k, int) { return k / 16; });
    const auto sum = T::alloc_fragment({64, 8}, T::f32);
    T::clear(sum);
    for (auto k : T::Pipelined(3)) {
      for (const bool tma : {false, true, true}) {
        const auto left = T::alloc_shared({64, 16}, T::f16), right = T::alloc_shared({16, 8}, T::f16);
        T::copy(a(64 * k, 0), left);
        T::copy(b(16 * k, 0), right, {.tma = tma});
        T::gemm(left, right, sum);
      }
    }
    T::copy(sum, rig.output({64, 8}, T::f32, 3 * 16 * (0 + 1 + 2)));
  });
}

TEST_CASE("the last store of a tile counts, whether the iteration before stored it by TMA or not") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto a = rig.input({192, 16}, T::f16, [](int row, int) { return row / 64; });
    const auto b = rig.input({16, 8}, T::f16, 1), out = rig.output({64, 8}, T::f32, 32);
    const auto left = T::alloc_shared({64, 16}, T::f16), right = loaded(Space::shared, b, {16, 8});
    const auto product = T::alloc_fragment({64, 8}, T::f32);
    for (auto k : T::Pipelined(3)) {
      T::copy(a(64 * k, 0), left);
      T::gemm(left, right, product, {.clear_accum = true});
      T::copy(product, out(T::slice(0, 64, {.valid = 64 - k % 2}), T::all));
    }
  });
}

TEST_CASE("a copy over a pipelined tile lands before the slot is filled again") {
  Rig rig;
  for (const int stages : {2, 3}) {
    rig.check_block(128, [&] {
      const auto x = rig.input({6, row_width}, T::f32, 1), other = rig.input({6, row_width}, T::f32, 100);
      const RowSum rows(T::f32);
      for (auto k : T::Pipelined(6, {.num_stages = stages})) {
        rows.add(x(k, T::all));
        T::copy(other(k, T::all), rows.row);
        T::If(k == 4, [&] {
          for (auto j : T::Parallel(row_width)) rows.sum(j) += rows.row(j);
        });
      }
      T::copy(rows.sum, rig.output({row_width}, T::f32, 106));
    });
  }
}

TEST_CASE("a pipeline keeps its phase from one tile to the next") {
  Rig rig;
  for (const int stages : {2, 3, 4}) {
    for (const bool persistent : {false, true}) {
      CAPTURE(stages, persistent);
      rig.check([&] {
        const int tiles = persistent ? 11 : 3;
        const auto x = rig.input({tiles, 5, row_width}, T::f32, [](int row, int) { return 10 * (row / 5) + row % 5; });
        const auto out = rig.output({tiles, row_width}, T::f32, [](int tile, int) { return 50 * tile + 10; });
        const auto sum_tile = [&](const T::Expr& tile) {
          const RowSum rows(T::f32);
          for (auto k : T::Pipelined(5, {.num_stages = stages})) rows.add(x(tile, k, T::all));
          T::copy(rows.sum, out(tile, T::all));
        };
        if (persistent) {
          for (auto tile : T::Persistent(tiles)) sum_tile(tile);
        } else {
          for (auto block : T::Kernel(1)) {
            for (auto tile : T::Serial(tiles)) sum_tile(tile);
          }
        }
      });
    }
  }
}

TEST_CASE("a pipeline's body may be guarded and its rows gathered") {
  Rig rig;
  for (const int stages : {0, 2, 3}) {
    for (const int threads : {32, 128}) {
      CAPTURE(stages);
      rig.check_block(threads, [&] {
        const auto x = rig.input({6, row_width}, T::bf16, [](int k, int) { return 1 << k; });
        const auto mask = rig.input({6}, T::i32, Values{1, 0, 0, 1, 1, 0}),
                   table = rig.input({4}, T::i32, Values{0, 5, 5, 1});
        const RowSum masked(T::bf16), gathered(T::bf16);
        for (auto k : T::Pipelined(6, {.num_stages = stages})) T::If(mask(k), [&] { masked.add(x(k, T::all)); });
        for (auto k : T::Pipelined(1, 4, {.num_stages = stages})) gathered.add(x(table(k), T::all));
        T::copy(masked.sum, rig.output({row_width}, T::f32, 25));
        T::copy(gathered.sum, rig.output({row_width}, T::f32, 66));
      });
    }
  }
}

TEST_CASE("an iteration's last product may be fed first, and be independent of the work before it") {
  Rig rig;
  rig.check_block(128, [&] {
    constexpr int iterations = 4;
    const auto x =
        rig.input({iterations * row_width, row_width}, T::f16, [](int row, int) { return 1 + row / row_width; });
    const Shape square{row_width, row_width};
    const auto ones = allocate(Space::shared, square, T::f16);
    const auto first = allocate(Space::shared, square, T::f16), last = allocate(Space::shared, square, T::f16);
    const auto product = T::alloc_fragment(square, T::f32), top = T::alloc_fragment(square, T::f32);
    const auto sum = T::alloc_fragment(square, T::f32);
    T::fill(ones, 1);
    T::clear(top);
    T::clear(sum);
    for (auto k : T::Pipelined(iterations, {.num_stages = 2})) {
      T::copy(x(k * row_width, 0), last);
      T::copy(x(k * row_width, 0), first);
      T::gemm(ones, first, product, {.clear_accum = true});
      for (auto [i, j] : T::Parallel(row_width, row_width)) top(i, j) = T::max(top(i, j), product(i, j));
      T::gemm(ones, last, sum);
    }
    T::copy(top, rig.output(square, T::f32, 4 * row_width));
    T::copy(sum, rig.output(square, T::f32, 10 * row_width));
  });
}

TEST_CASE("a copy isn't prefetched past what it depends on") {
  Rig rig;
  const auto row_number = [](int k, int) { return k + 1; };
  rig.check_block(128, [&] {
    const auto x = rig.updated(
        {5, row_width}, T::f32, [](int k, int) { return k == 0; },
        [](int k, int) { return k == 0 ? 1 : 1 << (k - 1); });
    const RowSum rows(T::f32);
    for (auto k : T::Pipelined(4, {.num_stages = 3})) {
      rows.add(x(k, T::all));
      T::copy(rows.sum, x(k + 1, T::all));
    }
  });
  rig.check_block(128, [&] {
    const auto x = rig.input({16, row_width}, T::f32, row_number);
    const RowSum rows(T::f32);
    auto next = T::alloc_var(T::i32, 0);
    for (auto k : T::Pipelined(4, {.num_stages = 3})) {
      rows.add(x(next, T::all));
      next = 2 * rows.row(0);
    }
    T::copy(rows.sum, rig.output({row_width}, T::f32, 1 + 3 + 7 + 15));
  });
}

TEST_CASE("a pipelined tile keeps its value into the next iteration and past the loop") {
  Rig rig;
  for (const bool reads_old_value : {false, true}) {
    CAPTURE(reads_old_value);
    rig.check_block(128, [&] {
      const auto x = rig.input({5, row_width}, T::f32, [](int k, int) { return k + 1; });
      const RowSum rows(T::f32);
      T::fill(rows.row, 100);
      for (auto k : T::Pipelined(5, {.num_stages = 3})) {
        if (reads_old_value) {
          for (auto j : T::Parallel(row_width)) rows.sum(j) += rows.row(j);
        }
        rows.add(x(k, T::all));
      }
      T::copy(rows.sum, rig.output({row_width}, T::f32, reads_old_value ? 125 : 15));
      T::copy(rows.row, rig.output({row_width}, T::f32, 5));
    });
  }
}

}  // namespace tilejit::test
