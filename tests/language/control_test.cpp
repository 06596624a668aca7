// Kernels, loops, branches, variables and snapshots.
#include <optional>

#include "language/rig.hpp"

namespace tilejit::test {

TEST_CASE("every block of a grid runs once in any order") {
  Rig rig;
  for (const bool persistent : {false, true}) {
    for (const auto order : {T::BlockOrder::automatic, T::BlockOrder::linear, T::BlockOrder::grouped}) {
      CAPTURE(persistent, order);
      rig.check([&] {
        // Grouped, 37 rows go forwards, backwards and then forwards in a short group.
        const auto out = rig.updated({2, 37, 6}, T::i32, 1, [](int n) { return n + 1; });
        const T::KernelOptions options{.threads = 32, .order = order};
        for (auto [x, y, z] : persistent ? T::Persistent(6, 37, 2, options) : T::Kernel(6, 37, 2, options)) {
          out(z, y, x) += (z * 37 + y) * 6 + x;
        }
      });
    }
  }
}

TEST_CASE("a grid may follow a Scalar and may be empty") {
  Rig rig;
  for (const int count : {-5, 0, 1, 70}) {
    CAPTURE(count);
    rig.check([&] {
      const auto blocks = T::ceildiv(rig.scalar(T::i64, count), 32);
      const auto out = rig.output({4}, T::i32, [&](int n) { return 32 * n < count ? n : sentinel; });
      for (auto block : T::Kernel(blocks, {.threads = 32})) out(block) = block;
    });
  }
}

TEST_CASE("kernels run in order and share a workspace") {
  Rig rig;
  rig.check([&] {
    const auto x = rig.input({5, 40}, T::f32, scattered);
    const auto out = rig.output({40, 5}, T::f32, [](int i, int j) { return 2 * scattered(j, i); });
    const auto doubled = T::alloc_global({5, 40}, T::f16);
    for (auto row : T::Kernel(5, {.threads = 64})) {
      for (auto j : T::Parallel(40)) doubled(row, j) = 2 * x(row, j);
    }
    for (auto column : T::Kernel(40, {.threads = 32})) {
      for (auto i : T::Parallel(5)) out(column, i) = doubled(i, column);
    }
  });
}

TEST_CASE("Parallel runs each iteration once") {
  Rig rig;
  for (const int threads : {32, 96, 1024}) {
    rig.check_block(threads, [&] {
      for (const Shape& shape : {Shape{1, 1, 1}, Shape{3, 5, 7}, Shape{2, 1, 768}, Shape{33, 4, 8}}) {
        const auto out = rig.updated(shape, T::i32, 5, [](int n) { return n + 5; });
        for (auto [i, j, l] : T::Parallel(shape[0], shape[1], shape[2]))
          out(i, j, l) += (i * shape[1] + j) * shape[2] + l;
      }
    });
  }
}

TEST_CASE("an iteration sees the part of a tensor that the iteration before wrote") {
  static constexpr int part = 256, iterations = 4;
  Rig rig;
  rig.check_block(64, [&] {
    const auto chain = rig.updated(
        {(iterations + 1) * part}, T::i32, [](int n) { return n; },
        [](int n) {
          const int iteration = n / part, place = n % part;
          return (iteration % 2 == 0 ? place : part - 1 - place) + iteration;
        });
    const auto values = T::alloc_fragment({part}, T::i32);
    for (auto iteration : T::Serial(iterations)) {
      T::copy(chain(iteration * part), values);
      for (auto i : T::Parallel(part)) chain(iteration * part + (2 * part - 1 - i)) = values(i) + 1;
    }
  });
}

TEST_CASE("a Serial loop's bounds may be loaded and are evaluated once") {
  Rig rig;
  rig.check([&] {
    const auto bounds = rig.updated({4, 2}, T::i64, Values{0, 5, -3, 2, 4, 4, 7, 1}, Values{0, 10, -3, 7, 4, 4, 7, 1});
    const auto sums = rig.output({4}, T::i32, Values{10, -5, 0, 0});
    for (auto row : T::Kernel(4, {.threads = 64})) {
      auto sum = T::alloc_var(T::i32);
      for (auto k : T::Serial(bounds(row, 0), bounds(row, 1))) {
        sum += k;
        bounds(row, 1) += 1;
      }
      sums(row) = sum;
    }
  });
}

TEST_CASE("each iteration of Parallel has its own variables and branches and trip counts") {
  const auto steps_to_one = [](int n) {
    int steps = 0;
    for (int value = n + 1; value != 1 && steps < n; ++steps) value = value % 2 == 0 ? value / 2 : 3 * value + 1;
    return steps;
  };
  Rig rig;
  rig.check_block(32, [&] {
    const auto out = rig.output({50}, T::i32, steps_to_one);
    for (auto i : T::Parallel(50)) {
      auto value = T::alloc_var(T::i32, i + 1), steps = T::alloc_var(T::u8);
      for (auto k : T::Serial(i)) {
        T::If(value != 1, [&] {
          T::If(value % 2, [&] { value = 3 * value + 1; }).Else([&] { value /= 2; });
          steps += 1;
        });
      }
      out(i) = steps;
    }
  });
}

TEST_CASE("tile operations may stand under a loaded condition") {
  Rig rig;
  for (const Space space : both_spaces) {
    CAPTURE(space);
    rig.check([&] {
      const auto flags = rig.input({3}, T::boolean, Values{1, 0, 1}),
                 x = rig.input({100}, T::f32, [](int n) { return n; });
      const auto out = rig.output({3, 100}, T::f32, [](int i, int j) { return i == 1 ? -1 : 99 - j; });
      for (auto row : T::Kernel(3, {.threads = 64})) {
        const auto tile = allocate(space, {100}, T::f32);
        T::If(flags(row), [&] { T::copy(x, tile); }).Else([&] { T::fill(tile, -1); });
        for (auto j : T::Parallel(100)) out(row, j) = tile(99 - j);
      }
    });
  }
}

TEST_CASE("a snapshot keeps its value") {
  Rig rig;
  rig.check_block(64, [&] {
    const auto position = [](int n) { return n; };
    const auto swapped = rig.updated({80}, T::i32, position, [](int n) { return 79 - n; });
    for (auto i : T::Parallel(40)) {
      const auto low = swapped(i), high = swapped(79 - i);
      swapped(i) = high;
      swapped(79 - i) = low;
    }
    for (const Space space : both_spaces) {
      const auto tile = loaded(space, rig.input({80}, T::i32, position), {80});
      const auto before = tile(7);
      for (auto k : T::Serial(3)) {
        for (auto i : T::Parallel(80)) tile(i) += before;
      }
      T::copy(tile, rig.output({80}, T::i32, [](int n) { return n + 21; }));
    }
    auto a = T::alloc_var(T::i32, 0), b = T::alloc_var(T::i32, 1);
    for (auto k : T::Serial(10)) {
      const T::Expr sum = a + b;
      a = b;
      b = sum;
    }
    rig.output({1}, T::i32, 55)(0) = a;
  });
}

TEST_CASE("a snapshot or a large expression may be guarded only where it is used") {
  const auto stir = []<class Value>(const Value& first) {
    std::optional<Value> value(first);
    for (int round = 0; round < 40; ++round) value.emplace((*value ^ (*value >> 3)) * 5 + 1);
    return *value;
  };
  Rig rig;
  rig.check_block(32, [&] {
    const auto tile = loaded(Space::shared, rig.input({40}, T::u32, [](int n) { return n; }), {40});
    const auto stirred = rig.output({40}, T::u32, [&](int n) { return n < 39 ? stir(std::uint32_t(n + 1)) : 0; });
    for (auto i : T::Parallel(40)) stirred(i) = T::select(i < 39, stir(T::Expr(tile(i + 1))), 0);

    for (auto k : T::Serial(40)) {
      const auto next = tile(k + 1);
      tile(k) = 0;
      T::If(k < 39, [&] { tile(k) = next; });
    }
    T::copy(tile, rig.output({40}, T::u32, [](int n) { return (n + 1) % 40; }));
  });
}

TEST_CASE("any name works") {
  const std::vector<std::string> names{"int",         "threadIdx", "a.b", "x*/", "x", "x",
                                       "line\nbreak", "main",      "9",   "\\",  "é"};
  Rig rig;
  for (const std::string function : {"main", "exp", "a b*/\n"}) {
    CAPTURE(function);
    rig.check(
        [&] {
          for (auto block : T::Kernel(1, {.threads = 32})) {
            for (int n = 0; n < static_cast<int>(names.size()); ++n) {
              const auto x = rig.updated({8}, T::f32, n, n + 1, names[n]);
              const auto tile = T::alloc_shared({8}, T::f32, names[n]);
              const auto one = T::alloc_var(T::f32, T::exp(x(0) - n), names[n]);
              T::copy(x, tile);
              for (auto i : T::Parallel(8)) x(i) = tile(7 - i) + one;
            }
          }
        },
        function);
  }
}

}  // namespace tilejit::test
