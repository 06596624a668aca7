// Rows by an index tensor, im2col, and tensors from a table of pointers.
#include <ranges>

#include "language/rig.hpp"

namespace tilejit::test {
namespace {

enum class Spelling { gather, loop, flat_loop, guarded_loop, row_copies, unrolled_copies, indices_in_tile };

/// Some are outside the 50 rows.
int row_at(int n) { return n * 13 % 57 - 3; }
int gathered(int i, int j) { return row_at(i) >= 0 && row_at(i) < 50 ? scattered(row_at(i), j) : 0; }

void load_rows(Spelling spelling, const T::Tensor& x, const T::Tensor& rows, const T::Expr& first, const T::Tile& a) {
  const auto copy_row = [&](const T::Expr& i) { T::copy(x(rows(first + i), T::slice(0, 64)), a(i, T::all)); };
  if (spelling == Spelling::gather) T::copy(x(T::gather(rows(T::slice(first, 64))), T::slice(0, 64)), a);
  if (spelling == Spelling::loop) {
    for (auto [i, j] : T::Parallel(64, 64)) a(i, j) = x(rows(first + i), j);
  } else if (spelling == Spelling::flat_loop) {
    for (auto n : T::Parallel(64 * 64)) a(n / 64, n % 64) = x(rows(first + n / 64), n % 64);
  } else if (spelling == Spelling::guarded_loop) {
    for (auto [i, j] : T::Parallel(64, 64)) a(i, j) = T::select(rows(first + i) != -1, x(rows(first + i), j), 0);
  } else if (spelling == Spelling::row_copies) {
    for (auto i : T::Serial(64)) copy_row(i);
  } else if (spelling == Spelling::unrolled_copies) {
    for (int i = 0; i < 64; ++i) copy_row(i);
  } else if (spelling == Spelling::indices_in_tile) {
    const auto own = T::alloc_shared({64}, T::i32);
    T::copy(rows(first), own);
    T::copy(x(T::gather(own), T::slice(0, 64)), a);
  }
}

double weighted_rows(int i, int j) {
  double sum = 0;
  for (int n = 0; n < 320; ++n) sum += scattered(i, n) * gathered(n, j);
  return sum;
}

}  // namespace

TEST_CASE("every spelling of a gather is prefetched for a GEMM") {
  Rig rig;
  const auto spelling = static_cast<Spelling>(GENERATE(range(0, 7)));
  const int stages = GENERATE(1, 3);
  CAPTURE(spelling, stages);
  rig.check_block(128, [&] {
    const auto x = rig.input({50, 64}, T::f16, scattered);
    const auto rows = rig.input({320}, T::i32, row_at), weights = rig.input({64, 320}, T::f16, scattered);
    const auto a = T::alloc_shared({64, 64}, T::f16), w = T::alloc_shared({64, 64}, T::f16);
    const auto sums = T::alloc_fragment({64, 64}, T::f32);
    T::clear(sums);
    for (auto k : T::Pipelined(5, {.num_stages = stages})) {
      load_rows(spelling, x, rows, k * 64, a);
      T::copy(weights(0, k * 64), w);
      T::gemm(w, a, sums);
    }
    T::copy(sums, rig.output({64, 64}, T::f32, weighted_rows));
  });
}

TEST_CASE("a role gathers into a channel, also in turns with TMA") {
  Rig rig;
  const bool takes_turns = GENERATE(false, true);
  rig.check_block(256, [&] {
    const auto x = rig.input({50, 64}, T::f16, scattered);
    const auto rows = rig.input({320}, T::i32, row_at), weights = rig.input({64, 320}, T::f16, scattered);
    const auto out = rig.output({64, 64}, T::f32, weighted_rows);
    const auto a = T::alloc_shared({64, 64}, T::f16), w = T::alloc_shared({64, 64}, T::f16);
    const auto sorted = rig.input({320, 64}, T::f16, gathered);
    const T::Channel channel("rows", {a, w}, {.slots = 2});
    T::Role("loader", {.threads = 128}, [&] {
      for (auto k : T::Serial(5)) {
        const auto fill = [&](bool gathers) {
          T::acquire(channel);
          gathers ? load_rows(Spelling::gather, x, rows, k * 64, a) : T::copy(sorted(k * 64, 0), a);
          T::copy(weights(0, k * 64), w);
          T::commit(channel);
        };
        takes_turns ? T::If(k < 2, [&] { fill(true); }).Else([&] { fill(false); }) : fill(true);
      }
    });
    T::Role("multiplier", {.threads = 128}, [&] {
      const auto sums = T::alloc_fragment({64, 64}, T::f32);
      T::clear(sums);
      for ([[maybe_unused]] auto k : T::Serial(5)) {
        T::wait(channel);
        T::gemm(w, a, sums);
        T::release(channel);
      }
      T::copy(sums, out);
    });
  });
}

TEST_CASE("a gather takes any width and space, and a scatter drops rows that are outside") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  const int width = GENERATE(3, 6, 20, 72);
  const DType index_type = GENERATE(T::i32, T::i64);
  CAPTURE(space, width, name_of(index_type));
  const auto is_chosen = [](int row) {
    return std::ranges::any_of(std::views::iota(0, 40), [=](int n) { return row_at(n) == row; });
  };
  rig.check_block(96, [&] {
    const auto x = rig.input({50, width}, T::f16, scattered), rows = rig.input({40}, index_type, row_at);
    const auto tile = allocate(space, {40, width}, T::f16);
    T::copy(x(T::gather(rows), T::all), tile);
    T::copy(tile, rig.output({40, width}, T::f16, gathered));
    const auto back =
        rig.output({50, width}, T::f16, [&](int i, int j) { return is_chosen(i) ? scattered(i, j) : sentinel; });
    T::copy(tile, back(T::gather(rows), T::all));
  });
}

TEST_CASE("a gather lands where a tile's element says") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto x = rig.input({50, 16}, T::f32, scattered), rows = rig.input({8}, T::i32, row_at);
    const auto place = loaded(Space::shared, rig.input({1}, T::i32, 1), {1}), tile = T::alloc_shared({8, 32}, T::f32);
    T::clear(tile);
    T::copy(x(T::gather(rows), T::all), tile(T::all, T::slice(T::floormod(place(0), 2) * 16, 16)));
    T::copy(tile, rig.output({8, 32}, T::f32, [](int i, int j) { return j < 16 ? 0 : gathered(i, j - 16); }));
  });
}

TEST_CASE("a gather pads past its indices' valid count") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto x = rig.input({4, 8}, T::f32, scattered), rows = rig.input({4}, T::i32, Values{3, 1, 2, 0});
    const auto want = [](int i, int j) { return i < 2 ? scattered(3 - 2 * i, j) : 9; };
    for (const T::Buffer& source : {T::Buffer(x), T::Buffer(loaded(Space::shared, x, {4, 8}))})
      T::copy(source(T::gather(rows(T::slice(0, 4, {.valid = rows(2)}))), T::all), rig.output({4, 8}, T::f32, want),
              {.pad = 9});
  });
}

TEST_CASE("im2col lays out each window, with zeros in the padding") {
  Rig rig;
  const T::ConvolutionWindow window =
      GENERATE(T::ConvolutionWindow{3, 3, 1, 1, 1}, T::ConvolutionWindow{2, 3, 2, 2, 2});
  const int channels = GENERATE(3, 16);
  const auto count = [&](int size, int taps) {
    return (size + 2 * window.padding - window.dilation * (taps - 1) - 1) / window.stride + 1;
  };
  const int height = count(5, window.height), width = count(7, window.width);
  const Shape shape{2 * height * width, window.height * window.width * channels};
  const auto want = [&](int pixel, int column) {
    const int y =
        pixel / width % height * window.stride + column / channels / window.width * window.dilation - window.padding;
    const int x = pixel % width * window.stride + column / channels % window.width * window.dilation - window.padding;
    return y < 0 || y >= 5 || x < 0 || x >= 7 ? 0
                                              : scattered((pixel / width / height * 5 + y) * 7 + x, column % channels);
  };
  rig.check_block(128, [&] {
    const auto columns = T::im2col(rig.input({2, 5, 7, channels}, T::f16, scattered), window);
    const auto out = rig.output(shape, T::f16, want);
    const auto tile = T::alloc_shared({96, 16}, T::f16);
    for (auto k : T::Pipelined(T::ceildiv(shape[1], 16), {.num_stages = 2})) {
      T::copy(columns(0, k * 16), tile);
      T::copy(tile, out(0, k * 16));
    }
  });
}

TEST_CASE("tensors at loaded addresses have their own bounds, and a null one is empty") {
  Rig rig;
  const int alignment = GENERATE(0, 16);
  const Array first = rig.device().upload(Pattern(scattered).over({5, 16}), {5, 16}, T::f32);
  const Array second = rig.device().upload(Pattern(2).over({8, 16}), {8, 16}, T::f32);
  const auto address = [](const Array& array) {
    return static_cast<double>(reinterpret_cast<std::uintptr_t>(array.data()));
  };
  rig.check([&] {
    const auto table = rig.input({3, 2}, T::i64, Values{address(first), 5, 0, 8, address(second), 3});
    const auto out = rig.output({24, 16}, T::f32, [](int i, int j) {
      return i < 5 ? scattered(i, j) : i >= 16 && i < 19 ? 2 : 0;
    });
    for (auto block : T::Kernel(3)) {
      const auto x =
          T::tensor_at(table(block, 0), {T::cast(T::i32, table(block, 1)), 16}, T::f32, {.alignment = alignment});
      const auto tile = T::alloc_shared({8, 16}, T::f32);
      T::copy(x(0, 0), tile);
      T::copy(tile, out(block * 8, 0));
      for (auto [i, j] : T::Parallel(8, 16)) x(i, j) = tile(i, j) + 1;
    }
  });
  CHECK(first.download<double>() == Pattern([](int i, int j) { return scattered(i, j) + 1; }).over({5, 16}));
  CHECK(second.download<double>() == Pattern([](int i, int) { return i < 3 ? 3 : 2; }).over({8, 16}));
}

}  // namespace tilejit::test
