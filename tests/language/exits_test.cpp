// While, Break and Return, exchanges, and the grid's barrier.
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

int collatz_steps(int n) { return n == 1 ? 0 : 1 + collatz_steps(n % 2 == 0 ? n / 2 : 3 * n + 1); }

T::Expr counted_collatz_steps(const T::Expr& start) {
  auto n = T::alloc_var(T::i32, start), steps = T::alloc_var(T::i32);
  T::While([&] { return n != 1; },
           [&] {
             n = T::select(n % 2 == 0, n / 2, 3 * n + 1);
             steps += 1;
           });
  return steps;
}

}  // namespace

TEST_CASE("While runs for a block, and for each iteration of a Parallel loop") {
  Rig rig;
  rig.check_block(64, [&] {
    const auto starts = rig.input({100}, T::i32, [](int n) { return n + 1; });
    rig.output({1}, T::i32, collatz_steps(27))(0) = counted_collatz_steps(starts(26));
    const auto steps = rig.output({100}, T::i32, [](int n) { return collatz_steps(n + 1); });
    for (auto i : T::Parallel(100)) steps(i) = counted_collatz_steps(starts(i));
  });
}

TEST_CASE("While tests a tile that its body changes") {
  Rig rig;
  const int limit = GENERATE(0, 1000);
  rig.check_block(128, [&] {
    const auto x = loaded(Space::fragment, rig.input({256}, T::f32, 1), {256});
    const auto sum = T::alloc_shared({1}, T::f32);
    T::While(
        [&] {
          T::reduce_sum(x, sum);
          return sum(0) < limit;
        },
        [&] {
          for (auto i : T::Parallel(256)) x(i) *= 2;
        });
    T::copy(x, rig.output({256}, T::f32, limit == 0 ? 1 : 4));
  });
}

TEST_CASE("Break leaves a pipelined loop of GEMMs at any iteration") {
  Rig rig;
  const int last = GENERATE(0, 2, 9);
  const bool on_sums = GENERATE(false, true);
  CAPTURE(last, on_sums);
  rig.check_block(128, [&] {
    const auto x = rig.input({64, 384}, T::f16, 1), stop = rig.input({1}, T::i32, last);
    const auto a = T::alloc_shared({64, 64}, T::f16), c = T::alloc_fragment({64, 64}, T::f32);
    const auto peak = T::alloc_shared({1}, T::f32), peaks = T::alloc_fragment({64}, T::f32);
    T::clear(c);
    for (auto k : T::Pipelined(6, {.num_stages = 3})) {
      T::copy(x(0, k * 64), a);
      if (on_sums) {
        T::reduce_max(c, peaks);
        T::reduce_max(peaks, peak);
      }
      T::If(on_sums ? peak(0) == 64 * stop(0) : k == stop(0), [] { T::Break(); });
      T::gemm(a, a, c);
    }
    T::copy(c, rig.output({64, 64}, T::f32, 64 * std::min(last, 6)));
  });
}

TEST_CASE("a pipelined loop follows a linked list of pages to its end") {
  Rig rig;
  rig.check([&] {
    const auto pages = rig.input({6, 64, 64}, T::f16, [](int row, int) { return 1 << row / 64; });
    const auto next = rig.input({6}, T::i32, Values{4, -1, 5, 1, 3, -1});
    const auto out = rig.output({3, 64}, T::f32, [](int block, int) {
      return 64 * Values{1 + 16 + 8 + 2, 2, 4 + 32}[block];
    });
    for (auto block : T::Persistent(3)) {
      const auto tile = T::alloc_shared({64, 64}, T::f16), sums = T::alloc_fragment({64}, T::f32);
      auto page = T::alloc_var(T::i32, block);
      T::clear(sums);
      for ([[maybe_unused]] auto step : T::Pipelined(1 << 30, {.num_stages = 3})) {
        T::If(page < 0, [] { T::Break(); });
        T::copy(pages(page, 0, 0), tile);
        T::reduce_sum(tile, sums, {.clear = false});
        page = next(page);
      }
      T::copy(sums, out(block, 0));
    }
  });
}

TEST_CASE("Break leaves only the innermost loop, and Return ends the block") {
  Rig rig;
  rig.check([&] {
    const auto seen = rig.output({3, 4, 4}, T::i32, [](int n) {
      const int block = n / 16, i = n / 4 % 4, j = n % 4;
      return j <= i && (i <= block || block == 2) ? 1 : sentinel;
    });
    const auto finished = rig.output({3}, T::i32, Values{sentinel, sentinel, 1});
    const auto first_multiple = rig.output({3, 40}, T::i32, [](int, int i) { return (7 - i % 7) % 7; });
    for (auto block : T::Kernel(3, {.threads = 32})) {
      for (auto i : T::Parallel(40)) {
        for (auto j : T::Serial(100)) {
          first_multiple(block, i) = j;
          T::If((i + j) % 7 == 0, [] { T::Break(); });
        }
      }
      for (auto i : T::Serial(4)) {
        for (auto j : T::Serial(4)) {
          seen(block, i, j) = 1;
          T::If(j == i, [&] {
            T::If(i == block && block < 2, [] { T::Return(); });
            T::Break();
          });
        }
      }
      finished(block) = 1;
    }
  });
}

TEST_CASE("exchanges return the old value, and a compare-and-swap loop loses no update") {
  Rig rig;
  const DType dtype = GENERATE(T::i32, T::u64, T::f32);
  rig.check([&] {
    const auto slots = rig.updated({3}, dtype, 5, Values{9, 5, 8}), old = rig.output({3}, dtype, 5);
    const auto total = rig.updated({1}, dtype, 0, 2 * 3 * 40);
    for (auto block : T::Kernel(3, {.threads = 64})) {
      T::If(block == 0, [&] {
        old(0) = T::atomic_exchange(slots(0), 9);
        old(1) = T::atomic_compare_exchange(slots(1), 4, 7);
        old(2) = T::atomic_compare_exchange(slots(2), 5, 8);
      });
      for ([[maybe_unused]] auto i : T::Parallel(40)) {
        auto guess = T::alloc_var(dtype);
        T::While([] { return T::Expr(true); },
                 [&] {
                   const T::Expr found = T::atomic_compare_exchange(total(0), guess, guess + 2);
                   T::If(found == guess, [] { T::Break(); });
                   guess = found;
                 });
      }
    }
  });
}

TEST_CASE("blocks see each other's writes after the grid's barrier") {
  Rig rig;
  rig.check([&] {
    const auto x = rig.updated(
        {4, 64}, T::i32, [](int i, int j) { return i * 64 + j; },
        [](int i, int j) { return (i + 3) % 4 * 64 + 63 - j + 3; });
    for (auto block : T::Kernel(4, {.threads = 64})) {
      const auto tile = T::alloc_shared({64}, T::i32);
      for ([[maybe_unused]] auto round : T::Serial(3)) {
        T::copy(x((block + 1) % 4, T::all), tile);
        T::grid_barrier();
        for (auto j : T::Parallel(64)) x(block, j) = tile(63 - j) + 1;
        T::grid_barrier();
      }
    }
  });
}

TEST_CASE("a grid too large to be resident is refused its barrier") {
  const Rig rig;
  const Jit meeting("meeting", [] {
    const T::Tensor x("x", {1}, T::i32);
    for (auto block : T::Kernel(100000)) {
      T::grid_barrier();
      x(block) = 1;
    }
  });
  CHECK_THROWS_WITH(meeting()(rig.device().upload(std::vector{0}, {1}, T::i32)), contains("grid_barrier"));
}

}  // namespace tilejit::test
