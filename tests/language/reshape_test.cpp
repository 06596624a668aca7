// reshape, permute and reinterpret, and elements of a fragment that other threads hold.
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

int position(int n) { return n; }

/// 64 x 128, in the layout of a GEMM's sums.
T::Tile accumulator_of(Rig& rig, const Pattern& values) {
  const auto identity =
      loaded(Space::shared, rig.input({64, 64}, T::f16, [](int i, int j) { return i == j; }), {64, 64});
  const auto sums = T::alloc_fragment({64, 128}, T::f32);
  T::gemm(identity, loaded(Space::shared, rig.input({64, 128}, T::f16, values), {64, 128}), sums,
          {.clear_accum = true});
  return sums;
}

}  // namespace

TEST_CASE("views of tensors and tiles name the same elements") {
  Rig rig;
  const int where = GENERATE(0, 1, 2);
  CAPTURE(where);
  rig.check_block(64, [&] {
    const auto tensor = rig.input({12, 32}, T::i32, position);
    const T::Buffer x = where == 2 ? T::Buffer(tensor) : loaded(both_spaces.at(where), tensor, {12, 32});
    T::copy(T::reshape(x, {8, 48}), rig.output({8, 48}, T::i32, position));
    T::copy(T::transpose(x), rig.output({32, 12}, T::i32, [](int i, int j) { return j * 32 + i; }));
    const auto permuted = [](int n) { return n % 96 * 4 + n / 96; };
    T::copy(T::permute(T::reshape(x, {12, 8, 4}), {2, 0, 1}), rig.output({4, 12, 8}, T::i32, permuted));
    const auto low_bytes = [](int n) { return n / 4 >> (n % 4 * 8) & 255; };
    T::copy(T::reinterpret(T::u8, x), rig.output({12, 128}, T::u8, low_bytes));
    const auto pairs = [](int n) { return 2 * n + (2 * n + 1) * 4294967296.0; };
    T::copy(T::reinterpret(T::i64, x), rig.output({12, 16}, T::i64, pairs));
  });
}

TEST_CASE("stores through views land in what they view") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  rig.check_block(128, [&] {
    const auto x = rig.input({32, 16}, T::f16, position);
    const auto tile = allocate(space, {16, 32}, T::f16);
    T::copy(x, T::transpose(tile));
    const auto transposed = [](int i, int j) { return j * 16 + i; };
    T::copy(tile, rig.output({16, 32}, T::f16, transposed));
    T::copy(tile, T::transpose(rig.output({32, 16}, T::f16, position)));
    T::copy(x, T::reshape(tile, {32, 16}));
    T::copy(tile, T::reshape(rig.output({512}, T::f16, position), {16, 32}));
    T::fill(T::reinterpret(T::u16, tile), 0x3c00);
    T::copy(tile, rig.output({16, 32}, T::f16, 1));
  });
}

TEST_CASE("a transpose by squares is right at a tensor's edges") {
  Rig rig;
  const DType dtype = GENERATE(T::i8, T::f16, T::f32);
  const int threads = GENERATE(96, 128);
  rig.check_block(threads, [&] {
    const auto x = rig.input({80, 48}, dtype, scattered);
    const auto transposed = [](int i, int j) { return scattered(j, i); };
    T::copy(T::transpose(x)(T::slice(0, 64), T::slice(0, 96)), rig.output({48, 80}, dtype, transposed)(0, 0));
    for (const Space space : both_spaces) {
      const auto tile = allocate(space, {96, 64}, dtype);
      T::copy(x(0, 0), tile);
      T::copy(T::transpose(tile), rig.output({48, 80}, dtype, transposed)(0, 0));
    }
  });
}

TEST_CASE("a view's bounds are its own") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto x = T::reshape(rig.input({24}, T::f32, position), {4, 6});
    const auto tile = T::alloc_shared({8, 8}, T::f32);
    T::copy(x(0, 0), tile);
    T::copy(tile, rig.output({8, 8}, T::f32, [](int i, int j) { return i < 4 && j < 6 ? i * 6 + j : 0; }));
    T::fill(tile, 1);
    T::copy(tile, T::reshape(rig.output({24}, T::f32, [](int n) { return n >= 12 && n % 6 >= 3 ? 1 : sentinel; }),
                             {4, 6})(2, 3));
  });
}

TEST_CASE("an index far outside a wider view stays outside") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto words = T::reinterpret(T::i32, rig.input({8}, T::u8, Values{1, 0, 0, 0, 2, 0, 0, 0}));
    const auto at = rig.input({4}, T::i32, Values{1 << 30, std::numeric_limits<int>::min(), 1, -(1 << 30) + 1});
    const auto out = rig.output({4}, T::i32, Values{0, 0, 2, 0});
    for (auto i : T::Parallel(4)) out(i) = words(at(i));
  });
}

TEST_CASE("slices and reshapes of an accumulator are read where they lie") {
  Rig rig;
  const auto sum = [](int row, int first, int count) {
    double total = 0;
    for (int j = first; j < first + count; ++j) total += scattered(row, j);
    return total;
  };
  rig.check_block(128, [&] {
    const auto c = accumulator_of(rig, scattered);
    const auto part = T::alloc_fragment({64}, T::f32), groups = T::alloc_fragment({64, 4}, T::f32);
    T::reduce_sum(c(T::all, T::slice(32, 32)), part);
    T::copy(part, rig.output({64}, T::f32, [&](int i) { return sum(i, 32, 32); }));
    T::reduce_sum(T::reshape(c, {64, 4, 32}), groups);
    T::copy(groups, rig.output({64, 4}, T::f32, [&](int i, int g) { return sum(i, g * 32, 32); }));
    T::copy(c(T::slice(16, 16), T::all),
            rig.output({16, 128}, T::f32, [](int i, int j) { return scattered(16 + i, j); }));
    T::copy(T::transpose(c), rig.output({128, 64}, T::f16, [](int i, int j) { return scattered(j, i); }));
    const auto gated =
        rig.output({64, 64}, T::f32, [](int i, int j) { return scattered(i, j) * scattered(i, j + 64); });
    for (auto [i, j] : T::Parallel(64, 64)) gated(i, j) = c(i, j) * c(i, j + 64);
    const auto paired =
        rig.output({64, 64}, T::f32, [](int i, int j) { return scattered(i, 2 * j) - scattered(i, 2 * j + 1); });
    for (auto [i, j] : T::Parallel(64, 64)) paired(i, j) = c(i, 2 * j) - c(i, 2 * j + 1);
    const auto halves = T::alloc_fragment({64, 64}, T::f32);
    T::clear(halves);
    for (auto half : T::Serial(2)) {
      for (auto [i, j] : T::Parallel(64, 64)) halves(i, j) += c(i, half * 64 + j);
    }
    T::copy(halves, rig.output({64, 64}, T::f32, [](int i, int j) { return scattered(i, j) + scattered(i, j + 64); }));
  });
}

TEST_CASE("a loop reads a fragment at any distance") {
  Rig rig;
  const DType dtype = GENERATE(T::i8, T::f16, T::f32, T::i64);
  const int width = GENERATE(64, 1024);
  CAPTURE(name_of(dtype), width);
  rig.check_block(128, [&] {
    const auto x = loaded(Space::fragment, rig.input({4, width}, dtype, scattered), {4, width});
    const auto check = [&](const auto& column) {
      const auto y = T::alloc_fragment({4, width}, dtype);
      for (auto [i, j] : T::Parallel(4, width)) y(i, j) = x(i, j) + x(i, column(j));
      T::copy(y,
              rig.output({4, width}, dtype, [&](int i, int j) { return scattered(i, j) + scattered(i, column(j)); }));
    };
    for (const int distance : {1, 4, 32, width / 2}) check([=](const auto& j) { return j ^ distance; });
    check([](const auto& j) { return j / 2; });
    check([](const auto& j) { return j / 16 * 16; });
    check([=](const auto& j) { return width - 1 - j; });
    check([=](const auto& j) { return (j + 8) % width; });
  });
}

}  // namespace tilejit::test
