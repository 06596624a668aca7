// The compiler rewrites counters, tiles of indices and loops that copy. They must still mean what they say.
#include "language/rig.hpp"

namespace tilejit::test {

TEST_CASE("a counter holds its value in its loop and after it, however many iterations there are") {
  Rig rig;
  const int iterations = GENERATE(-2, 0, 1, 5);
  const int count = std::max(iterations, 0);
  rig.check_block(32, [&] {
    const auto stop = rig.input({1}, T::i32, 3 + iterations);
    const auto before = rig.output({8}, T::i32, [&](int k) { return k < count ? 7 + 3 * k : sentinel; });
    const auto between = rig.output({8}, T::i32, [&](int k) { return k < count ? 12 + 3 * k : sentinel; });
    const auto lagging = rig.output({8}, T::i32, [&](int k) {
      return k >= count ? sentinel : k == 0 ? -1 : 2 * k + 4;
    });
    const auto last =
        rig.output({3}, T::i32, Values{7.0 + 3 * count, count > 0 ? 2.0 * count + 4 : -1, count == 0 ? 1.0 : 0});
    auto at = T::alloc_var(T::i32, 7), previous = T::alloc_var(T::i32, -1);
    auto is_first = T::alloc_var(T::boolean, true);
    for (auto k : T::Serial(3, stop(0))) {
      const T::Expr old = at;
      at += 5;
      between(k - 3) = at;
      at -= 2;
      before(k - 3) = old;
      lagging(k - 3) = previous;
      previous = 2 * k;
      is_first = false;
    }
    last(0) = at;
    last(1) = previous;
    last(2) = T::cast(T::i32, is_first);
  });
}

TEST_CASE("a loop that copies keeps an index under its guard, and ends where a loaded range does") {
  Rig rig;
  const int start = GENERATE(-3, 5, 40), end = GENERATE(std::numeric_limits<int>::min(), 9, 60);
  rig.check_block(128, [&] {
    const auto x = rig.input({48, 16}, T::f32, scattered),
               range = rig.input({3}, T::i32, Values{1.0 * start, 1.0 * end, 0});
    const auto tile = T::alloc_shared({8, 16}, T::f32), table = loaded(Space::shared, range, {3});
    const T::Expr first = range(0), stop = range(1), none = range(2);
    for (auto [i, j] : T::Parallel(8, 16)) tile(i, j) = T::select(first + i >= stop, 0, x(first + i, j));
    const auto want = [&](int i, int j) {
      return start + i >= 0 && start + i < std::min(end, 48) ? scattered(start + i, j) : 0;
    };
    T::copy(tile, rig.output({8, 16}, T::f32, want));
    const auto untouched = rig.output({8, 16}, T::f32, sentinel);
    for (auto [i, j] : T::Parallel(8, 16))
      T::If(i < none, [&, i = i, j = j] { untouched(i + table(none - 1), j) = tile(i, j); });
  });
}

TEST_CASE("a counter is only as aligned as the worst of its assignments") {
  Rig rig;
  const int other_step = GENERATE(16, 2);
  rig.check_block(128, [&] {
    const auto x = rig.input({8, 128}, T::f16, scattered), flags = rig.input({4}, T::i32, Values{1, 0, 1, 1});
    const std::array starts{0, 32, 32 + other_step, other_step};
    const auto out = rig.output({32, 32}, T::f16, [&](int i, int j) { return scattered(i % 8, starts.at(i / 8) + j); });
    const auto tile = T::alloc_shared({8, 32}, T::f16);
    auto at = T::alloc_var(T::i32, 0), step = T::alloc_var(T::i32, 32);
    for (auto k : T::Pipelined(4)) {
      T::copy(x(0, T::Expr(at)), tile);
      T::copy(tile, out(8 * k, 0));
      at = (at + step) % 64;
      T::If(flags(k + 1) == 0, [&] { step = other_step; }).Else([&] { step = 32; });
    }
  });
}

TEST_CASE("a serial loop inside a parallel one keeps its order where that matters") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto x = rig.input({32, 16}, T::f32, scattered);
    const auto tile = T::alloc_shared({32, 16}, T::f32);
    const auto later_wins = rig.output({32, 17}, T::f32, [](int i, int j) { return j < 16 ? scattered(i, j) : 5; });
    const auto spread = rig.updated({32, 16}, T::f32, scattered, [](int i, int) { return scattered(i, 0); });
    for (auto i : T::Parallel(32)) {
      for (auto j : T::Serial(16)) tile(i, j) = x(i, j);
    }
    for (auto i : T::Parallel(32)) {
      for (auto j : T::Serial(16)) later_wins(i, j) = tile(i, j), later_wins(i, j + 1) = 5;
    }
    for (auto i : T::Parallel(32)) {
      for (auto j : T::Serial(15)) spread(i, j + 1) = spread(i, j);
    }
  });
}

TEST_CASE("a division stays under its guard in a parallel loop") {
  Rig rig;
  const int divisor = GENERATE(0, 3);
  rig.check_block(32, [&] {
    const T::Expr by = rig.scalar(T::i32, divisor), always = rig.scalar(T::i32, 5);
    const auto chosen = rig.output({32}, T::i32, [&](int i) { return 4 + (i < divisor ? 20 / divisor : 0); });
    const auto guarded = rig.output({32}, T::i32, [&](int i) { return i < divisor ? 4 + 20 % divisor : sentinel; });
    for (auto i : T::Parallel(32)) {
      chosen(i) = 20 / always + T::select(i < by && 20 / by > 0, 20 / by, 0);
      T::If(i < by, [&] { guarded(i) = 20 / always + 20 % by; });
    }
  });
}

TEST_CASE("counters run on through nested loops, and those that aren't regular keep counting") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto flags = rig.input({4}, T::i32, Values{1, 0, 1, 1});
    const auto flat = rig.output({12}, T::i32, [](int n) { return n; });
    const auto last = rig.output({5}, T::u32, Values{3, 6, 16, 6, 4294967296.0 - 4});
    auto at = T::alloc_var(T::i32), guarded = T::alloc_var(T::i32), growing = T::alloc_var(T::i32);
    auto doubled = T::alloc_var(T::i32, 1), triangle = T::alloc_var(T::i32), wrapped = T::alloc_var(T::u32);
    for (auto k : T::Serial(4)) {
      for (auto j : T::Serial(3)) {
        flat(at) = 3 * k + j;
        at += 1;
      }
      for ([[maybe_unused]] auto j : T::Serial(k)) triangle += 1;
      T::If(flags(k) != 0, [&] { guarded += 1; });
      growing += k;
      doubled += doubled;
      wrapped -= 1;
    }
    int place = 0;
    for (const T::Expr& value : std::vector<T::Expr>{guarded, growing, doubled, triangle, wrapped})
      last(place++) = value;
  });
}

TEST_CASE("a variable keeps what it read from a tensor that changes afterwards") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto x = rig.updated({2}, T::i32, Values{5, 0}, Values{9, 14});
    auto seen = T::alloc_var(T::i32, x(0));
    x(0) = 9;
    x(1) = seen + x(0);
  });
}

TEST_CASE("a tile of indices steers copies by what it holds at the time") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  const bool is_changed = GENERATE(false, true);
  rig.check_block(128, [&] {
    const auto x = rig.input({8, 64}, T::f16, [](int row, int) { return 1 << row; });
    const auto table = rig.input({6}, T::i32, Values{9, 9, 3, -1, 0, 5});
    const auto rows = allocate(space, {4}, T::i32);
    T::copy(table(2), rows);
    const auto row = T::alloc_shared({64}, T::f16), sum = T::alloc_fragment({64}, T::f32);
    T::clear(sum);
    for (auto k : T::Pipelined(4, {.num_stages = 2})) {
      T::If(rows(k) >= 0, [&] {
        T::copy(x(rows(k), T::all), row);
        for (auto j : T::Parallel(64)) sum(j) += row(63 - j);
      });
      if (!is_changed) continue;
      for (auto i : T::Parallel(4)) rows(i) = T::select(i == 3, 7, rows(i));
    }
    T::copy(sum, rig.output({64}, T::f32, 8 + 1 + (is_changed ? 128 : 32)));
  });
}

TEST_CASE("a loop that copies keeps its guards") {
  Rig rig;
  const int length = GENERATE(-3, 0, 21, 70);
  rig.check_block(128, [&] {
    const auto x = rig.input({40, 64}, T::f16, scattered);
    const T::Expr count = rig.input({1}, T::i32, length)(0);
    const auto is_loaded = [&](int i) { return 8 + i < std::min(length, 40); };
    const auto padded =
        rig.output({64, 64}, T::f16, [&](int i, int j) { return is_loaded(i) ? scattered(8 + i, j) : 0; });
    const auto cut = rig.output({64, 64}, T::f16, [&](int i, int j) {
      return i >= length || j >= 50 ? sentinel : is_loaded(i) ? scattered(8 + i, j) : 0;
    });
    const auto tile = T::alloc_shared({64, 64}, T::f16);
    for (auto n : T::Parallel(64 * 64)) tile(n / 64, n % 64) = T::select(8 + n / 64 < count, x(8 + n / 64, n % 64), 0);
    for (auto [j, i] : T::Parallel(64, 64)) {
      padded(i, j) = tile(i, j);
      T::If(i < count && j < 50, [&, i = i, j = j] { cut(i, j) = tile(i, j); });
    }
  });
}

TEST_CASE("an epilogue's loop stores, updates and adds what it says") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto a = loaded(Space::shared, rig.input({64, 64}, T::f16, scattered), {64, 64});
    const auto identity =
        loaded(Space::shared, rig.input({64, 64}, T::f16, [](int i, int j) { return i == j; }), {64, 64});
    const auto bias = rig.input({64}, T::f32, [](int j) { return j; });
    const auto stored = rig.output({50, 64}, T::f16, [](int i, int j) { return std::max(scattered(i, j) + j, 2); });
    const auto updated = rig.updated({64, 64}, T::f32, 4, [](int i, int j) { return 4 + scattered(i, j); });
    const auto added =
        rig.updated({64, 64}, T::f32, 1, [](int i, int j) { return i < 9 ? 1 + 2 * scattered(i, j) : 1; });
    const auto c = T::alloc_fragment({64, 64}, T::f32);
    T::gemm(a, identity, c, {.clear_accum = true});
    for (auto [i, j] : T::Parallel(64, 64))
      T::If(i < 50, [&, i = i, j = j] { stored(i, j) = T::max(c(i, j) + bias(j), 2); });
    for (auto [i, j] : T::Parallel(64, 64)) updated(i, j) += c(i, j);
    for (auto [i, j] : T::Parallel(64, 64))
      T::If(i < 9, [&, i = i, j = j] { T::atomic_add(added(i, j), 2 * c(i, j)); });
  });
}

TEST_CASE("a clear before a gemm happens only where it is asked for, and before what reads it") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto ones = loaded(Space::shared, rig.input({64, 16}, T::f16, 1), {64, 16});
    const auto c = T::alloc_fragment({64, 64}, T::f32);
    T::fill(c, 5);
    for (auto k : T::Pipelined(4)) {
      T::If(k == 1, [&] { T::clear(c); });
      T::gemm(ones, ones, c, {.transpose_b = true});
    }
    T::copy(c, rig.output({64, 64}, T::f32, 3 * 16));
    T::clear(c);
    T::copy(c, rig.output({64, 64}, T::f32, 0));
    T::gemm(ones, ones, c, {.transpose_b = true});
    T::copy(c, rig.output({64, 64}, T::f32, 16));
  });
}

}  // namespace tilejit::test
