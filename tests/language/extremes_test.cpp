// Integers at the ends of their range, and programs near the limits.
#include "base/math.hpp"
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

constexpr int highest = std::numeric_limits<int>::max();
constexpr int lowest = std::numeric_limits<int>::min();

}  // namespace

TEST_CASE("simplifying a division adds no overflow") {
  Rig rig;
  for (const int value : {highest, lowest + 9}) {
    CAPTURE(value);
    rig.check_block(32, [&] {
      const auto x = rig.input({1}, T::i32, value)(0);
      const std::vector want{(value - 1) >> 6, T::floormod(value - 1, 7), floor_div(value - 3, 10)};
      const auto out = rig.output({3}, T::i32, [&](int n) { return want[n]; });
      out(0) = (x - 1) >> 6;
      out(1) = T::floormod(x - 1, 7);
      out(2) = T::floordiv(x - 3, 10);
    });
  }
}

TEST_CASE("a region that ends past the largest index stays outside its tensor") {
  Rig rig;
  for (const Space space : both_spaces) {
    rig.check_block(32, [&] {
      const auto start = T::max(rig.input({1}, T::i32, highest - 7)(0), 0) / 4 * 4;
      const auto tile = allocate(space, {64}, T::f32);
      T::copy(rig.input({64}, T::f32, 1)(start), tile);
      T::copy(tile, rig.output({64}, T::f32, 0));
      T::copy(tile, rig.output({64}, T::f32, sentinel)(start));
    });
  }
}

TEST_CASE("a guard keeps an index from overflowing or dividing by zero") {
  Rig rig;
  rig.check([&] {
    const auto in = rig.input({1024}, T::f32, [](int n) { return n + 1; });
    const auto far = rig.output({4}, T::f32, Values{1, 0, sentinel, sentinel});
    const auto share = rig.output({4}, T::f32, Values{sentinel, 7, 4, 3});
    const auto rows = rig.output({4, 512}, T::f32, [](int i, int j) { return i == 0 ? -1 : 6 / i * 8 + j + 1; });
    for (auto block : T::Kernel(4, {.threads = 32})) {
      T::If(block < 2, [&] { far(block) = in(block * 1'000'000'000); });
      T::If(block != 0, [&] { share(block) = in(6 / block); });
      for (auto j : T::Parallel(512)) rows(block, j) = T::select(block != 0, in(6 / block * 8 + j), -1);
    }
  });
}

TEST_CASE("an empty pipeline may start at the largest index") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto bounds = rig.input({2}, T::i32, Values{highest, 0});
    const auto in = rig.input({64, 64}, T::f16, scattered);
    const auto q = loaded(Space::shared, in, {64, 64});
    const auto k = T::alloc_shared({64, 64}, T::f16), v = T::alloc_shared({64, 64}, T::f16);
    const auto s = T::alloc_fragment({64, 64}, T::f32), o = T::alloc_fragment({64, 64}, T::f32);
    const auto p = T::alloc_fragment({64, 64}, T::f16);
    T::fill(o, 5);
    for (auto iteration : T::Pipelined(bounds(0), bounds(1), {.num_stages = 3})) {
      T::copy(in(iteration, 0), k);
      T::copy(in(iteration, 0), v);
      T::gemm(q, k, s, {.clear_accum = true});
      T::copy(s, p);
      T::gemm(p, v, o);
    }
    T::copy(o, rig.output({64, 64}, T::f32, 5));
  });
}

TEST_CASE("any stage count is lowered to what fits") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto in = rig.input({192, 64}, T::f32, scattered), out = rig.output({192, 64}, T::f32, scattered);
    const auto tile = T::alloc_shared({64, 64}, T::f32);
    for (auto k : T::Pipelined(3, {.num_stages = highest})) {
      T::copy(in(64 * k, 0), tile);
      T::copy(tile, out(64 * k, 0));
    }
  });
}

TEST_CASE("a long chain of selects may be an index") {
  Rig rig;
  rig.check_block(64, [&] {
    const auto in = rig.input({64}, T::i32, [](int n) { return n; });
    const auto out = rig.output({64}, T::i32, [](int n) { return n < 50 ? 50 - n : 0; });
    for (auto i : T::Parallel(64)) {
      std::vector<T::Expr> chain{i * 0};
      for (int n = 0; n < 50; ++n) chain.push_back(T::select(i == n, 50 - n, chain.back()));
      out(i) = in(chain.back());
    }
  });
}

TEST_CASE("loops of products may nest deeply") {
  constexpr int depth = 30;
  Rig rig;
  rig.check_block(128, [&] {
    const auto ones = loaded(Space::shared, rig.input({64, 64}, T::f16, 1), {64, 64});
    const auto s = T::alloc_fragment({64, 64}, T::f32), o = T::alloc_fragment({64, 64}, T::f32);
    const auto p = T::alloc_fragment({64, 64}, T::f16);
    T::clear(o);
    const std::function<void(int)> nest = [&](int levels) {
      for ([[maybe_unused]] auto iteration : T::Pipelined(1, {.num_stages = 2})) {
        T::gemm(ones, ones, s, {.clear_accum = true});
        T::copy(s, p);
        if (levels > 1) nest(levels - 1);
        T::gemm(p, ones, o);
      }
    };
    nest(depth);
    T::copy(o, rig.output({64, 64}, T::f32, depth * 64 * 64));
  });
}

TEST_CASE("a product may be stored at the largest index") {
  Rig rig;
  for (const Space space : both_spaces) {
    rig.check_block(128, [&] {
      const auto row = rig.input({1}, T::i32, highest)(0);
      const auto ones = loaded(Space::shared, rig.input({64, 64}, T::f16, 1), {64, 64});
      const auto product = allocate(space, {64, 64}, T::f32);
      T::gemm(ones, ones, product, {.clear_accum = true});
      T::copy(product, rig.output({64, 64}, T::f32, sentinel)(row, 0));
      T::copy(product, rig.output({64, 64}, T::f32, sentinel)(0, row / 4 * 4));
    });
  }
}

TEST_CASE("a fragment may outgrow the registers") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto tile = loaded(Space::fragment, rig.input({64, 1024}, T::f16, scattered), {64, 1024});
    const auto top = T::alloc_fragment({64}, T::f32);
    for (auto [i, j] : T::Parallel(64, 1024)) tile(i, j) = T::min(tile(i, j), 0) + i;
    T::reduce_max(tile, top);
    T::copy(top, rig.output({64}, T::f32, [](int n) { return n; }));
  });
}

TEST_CASE("a block agrees on a value that atomics update") {
  Rig rig;
  rig.check([&] {
    const auto best = rig.updated({1}, T::i32, 0, 3), out = rig.output({4, 256}, T::i32, 1);
    for (auto block : T::Kernel(4, {.threads = 256})) {
      const auto seen = T::alloc_shared({256}, T::i32);
      const auto value = best(0);
      for (auto i : T::Parallel(256)) seen(i) = value;
      T::atomic_max(best(0), block);
      for (auto i : T::Parallel(256)) out(block, i) = seen(i) == seen(255 - i);
    }
  });
}

TEST_CASE("a grid of too many blocks is refused") {
  const Rig rig;
  const Jit jit("huge", [] {
    const T::Tensor out("out", {1}, T::i32);
    for (auto [x, y] : T::Kernel(70'000, 70'000)) out(x + y) = 1;
  });
  CHECK_THROWS_WITH(jit()(rig.device().empty({1}, T::i32)), contains("the grid has more than 2147483647 blocks"));
}

}  // namespace tilejit::test
