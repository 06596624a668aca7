// Types of less than a byte, conversions and arithmetic in pairs, and GEMMs on mixed operands.
#include <cmath>

#include "base/dtype.hpp"
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

constexpr std::array packed_types{T::i4, T::u4, T::i2, T::u2, T::e2m1};

/// Spelled out, so that the library's own decoding is checked too.
double value_of_code(DType dtype, int code) {
  const int count = 1 << bits_of(dtype);
  code %= count;
  if (dtype == T::e2m1) return std::array{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}.at(code % 8) * (code < 8 ? 1 : -1);
  return (dtype == T::i4 || dtype == T::i2) && code >= count / 2 ? code - count : code;
}

int code_at(int row, int column) { return (row * 7 + column * 3 + row * column / 5) % 16; }

auto codes_of(DType dtype) {
  return [=](int row, int column) { return value_of_code(dtype, code_at(row, column)); };
}

template <class Left, class Right>
auto product_with_transposed(Left a, Right w, int depth) {
  return [=](int i, int j) {
    double sum = 0;
    for (int k = 0; k < depth; ++k) sum += a(i, k) * w(j, k);
    return sum;
  };
}

}  // namespace

TEST_CASE("packed elements lie with the first in the low bits") {
  Rig rig;
  const DType dtype = GENERATE(from_range(packed_types));
  CAPTURE(name_of(dtype));
  const int bits = bits_of(dtype), in_byte = 8 / bits;
  const auto decoded = [=](int byte, int place) { return value_of_code(dtype, byte >> (place * bits)); };
  rig.check_block(128, [&] {
    const auto bytes = rig.input({256, 1}, T::u8, [](int n) { return n; });
    T::copy(T::reinterpret(dtype, bytes), rig.output({256, in_byte}, T::f32, decoded));
    const auto elements = rig.input({256, in_byte}, dtype, decoded);
    T::copy(T::reinterpret(T::u8, elements), rig.output({256, 1}, T::u8, [](int n) { return n; }));
  });
}

TEST_CASE("a copy widens and narrows packed elements through either space") {
  Rig rig;
  const DType dtype = GENERATE(from_range(packed_types));
  const DType wide = GENERATE(T::f16, T::bf16, T::f32);
  CAPTURE(name_of(dtype), name_of(wide));
  rig.check_block(128, [&] {
    const Shape shape{12, 96};
    const auto x = rig.input(shape, dtype, codes_of(dtype));
    for (const Space space : both_spaces) {
      const auto narrow = loaded(space, x, shape), widened = T::alloc_fragment(shape, wide);
      T::copy(narrow, widened);
      T::copy(widened, rig.output(shape, wide, codes_of(dtype)));
      T::copy(narrow, rig.output(shape, dtype, codes_of(dtype)));
      T::copy(widened, rig.output(shape, dtype, codes_of(dtype)));
    }
  });
}

TEST_CASE("packed tensors read as zeros outside, and loops and fills store whole bytes") {
  Rig rig;
  rig.check_block(64, [&] {
    const auto x = rig.input({5, 24}, T::i4, codes_of(T::i4));
    const auto tile = T::alloc_shared({8, 32}, T::i4);
    T::copy(x(0, 0), tile);
    const auto padded = [](int i, int j) { return i < 5 && j < 24 ? codes_of(T::i4)(i, j) : 0; };
    T::copy(tile, rig.output({8, 32}, T::i32, padded));
    const auto shifted = rig.output({5, 24}, T::u4, [](int i, int j) { return codes_of(T::i4)(i, j) + 8; });
    for (auto [i, j] : T::Parallel(8, 32)) shifted(i, j) = tile(i, j) + 8;
    const auto part = rig.updated({2, 16}, T::u2, 1, [](int i, int j) { return i == 1 && j >= 4 && j < 12 ? 3 : 1; });
    T::fill(part(1, T::slice(4, 8)), 3);
  });
}

TEST_CASE("packed rows are copied from any column, and through reshapes") {
  Rig rig;
  const int start = GENERATE(-3, 6, 7);
  rig.check_block(32, [&] {
    const auto x = rig.input({6, 32}, T::u4, code_at), first = rig.input({1}, T::i32, start);
    const auto tile = T::alloc_shared({2, 16}, T::u4);
    T::copy(T::permute(T::reshape(x, {2, 3, 32}), {1, 0, 2})(1, 0, first(0)), tile);
    T::copy(tile, rig.output({2, 16}, T::u4,
                             [=](int i, int j) { return start + j < 0 ? 0 : code_at(3 * i + 1, start + j); }));
  });
}

TEST_CASE("e2m1 rounds to even and saturates, and e8m0 is a power of two") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto x = rig.input({10}, T::f32, Values{0.25, 0.26, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 100, -infinite});
    T::copy(x, rig.output({10}, T::e2m1, Values{0, 0.5, 1, 1, 2, 2, 4, 4, 6, -6}));
    const auto power = [](int code) { return code == 255 ? not_a_number : std::ldexp(1, code - 127); };
    const auto codes = rig.input({256}, T::u8, [](int n) { return n; });
    T::copy(T::reinterpret(T::e8m0, codes), rig.output({256}, T::f32, power));
    const auto scales = rig.output({256}, T::u8, [](int n) { return n; });
    T::copy(rig.input({256}, T::f32, power), T::reinterpret(T::e8m0, scales));
  });
}

TEST_CASE("every fp8 value converts in pairs as it does alone") {
  Rig rig;
  const DType dtype = GENERATE(T::e4m3, T::e5m2);
  const DType wide = GENERATE(T::f16, T::bf16, T::f32);
  CAPTURE(name_of(dtype), name_of(wide));
  const auto value = [=](int n) { return to_double(n % 256, dtype); };
  const auto between = [=](int n) { return (value(n % 120) + value(n % 120 + 1) * (1 + n / 120 % 2)) / 2; };
  rig.check_block(32, [&] {
    const auto codes = rig.input({512}, T::u8, [](int n) { return n % 256; });
    T::copy(T::reinterpret(dtype, codes), rig.output({512}, wide, value));
    T::copy(rig.input({512}, T::f32, between), rig.output({512}, dtype, between));
  });
}

TEST_CASE("arithmetic in pairs rounds as it does through f32") {
  Rig rig;
  const DType dtype = GENERATE(T::f16, T::bf16);
  const auto left = [=](int n) { return to_double(n * 61 % 65536, dtype); };
  const auto right = [=](int n) { return to_double((n * 61 + n % 7 * 32768 + n % 2000) % 65536, dtype); };
  rig.check_block(128, [&] {
    constexpr int count = 2048;
    const auto a = rig.input({count}, dtype, left), b = rig.input({count}, dtype, right);
    const auto sum = rig.output({count}, dtype, [=](int n) { return static_cast<float>(left(n) + right(n)); });
    const auto difference = rig.output({count}, dtype, [=](int n) { return static_cast<float>(left(n) - right(n)); });
    const auto product = rig.output({count}, dtype, [=](int n) { return static_cast<float>(left(n) * right(n)); });
    for (auto i : T::Parallel(count)) {
      sum(i) = a(i) + b(i);
      difference(i) = a(i) - b(i);
      product(i) = a(i) * b(i);
    }
  });
}

TEST_CASE("a GEMM converts the narrower operand on either side") {
  Rig rig;
  const auto [wide, narrow] = GENERATE(table<DType, DType>({{T::f16, T::i4},
                                                            {T::bf16, T::u4},
                                                            {T::bf16, T::e2m1},
                                                            {T::f16, T::e2m1},
                                                            {T::bf16, T::e4m3},
                                                            {T::f16, T::e5m2},
                                                            {T::f16, T::i8},
                                                            {T::i8, T::i4},
                                                            {T::i8, T::i2}}));
  const bool is_left = GENERATE(false, true);
  CAPTURE(name_of(wide), name_of(narrow), is_left);
  const auto weights = codes_of(bits_of(narrow) < 8 ? narrow : T::i4);
  rig.check_block(128, [&, wide = wide, narrow = narrow] {
    const auto A = rig.input({16, 384}, wide, scattered), W = rig.input({64, 384}, narrow, weights);
    const auto a = T::alloc_shared({16, 128}, wide), w = T::alloc_shared({64, 128}, narrow);
    const Shape shape = is_left ? Shape{64, 16} : Shape{16, 64};
    const auto sums = T::alloc_fragment(shape, wide == T::i8 ? T::i32 : T::f32);
    T::clear(sums);
    for (auto k : T::Pipelined(3, {.num_stages = 2})) {
      T::copy(A(0, k * 128), a);
      T::copy(W(0, k * 128), w);
      T::gemm(is_left ? w : a, is_left ? a : w, sums, {.transpose_b = true});
    }
    const Pattern want = is_left ? Pattern(product_with_transposed(weights, scattered, 384))
                                 : Pattern(product_with_transposed(scattered, weights, 384));
    T::copy(sums, rig.output(shape, sums.dtype(), want));
  });
}

TEST_CASE("a GEMM that converts an operand rounds a 16-bit accumulator once") {
  Rig rig;
  const DType dtype = GENERATE(T::f16, T::bf16);
  // The halves of K nearly cancel. Alone, each overflows f16 and has too many bits for bf16.
  const auto activations = [](int /*row*/, int k) { return k == 0 ? 1 : k == 32 ? 0 : 1024; };
  const auto weights = [](int row, int k) { return k == 0 ? row % 8 : k < 32 ? 4 : -4; };
  rig.check_block(128, [&] {
    const auto A = rig.input({16, 64}, dtype, activations), W = rig.input({64, 64}, T::i4, weights);
    const auto a = T::alloc_shared({16, 64}, dtype), w = T::alloc_shared({64, 64}, T::i4);
    const auto sums = T::alloc_fragment({16, 64}, dtype);
    T::clear(sums);
    for ([[maybe_unused]] auto step : T::Pipelined(2)) {
      T::copy(A(0, 0), a);
      T::copy(W(0, 0), w);
      T::gemm(a, w, sums, {.transpose_b = true});
    }
    T::copy(sums, rig.output({16, 64}, dtype, [](int /*row*/, int column) { return 2 * (column % 8); }));
  });
}

TEST_CASE("a widened tile may be both operands of a GEMM") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto W = rig.input({64, 128}, T::u4, code_at);
    const auto codes = T::alloc_shared({64, 64}, T::u4), w = T::alloc_shared({64, 64}, T::f16);
    const auto sums = T::alloc_fragment({64, 64}, T::f32);
    T::clear(sums);
    for (auto k : T::Pipelined(2)) {
      T::copy(W(0, k * 64), codes);
      T::copy(codes, w);
      T::gemm(w, w, sums, {.transpose_b = true});
    }
    T::copy(sums, rig.output({64, 64}, T::f32, product_with_transposed(code_at, code_at, 128)));
  });
}

TEST_CASE("a loop that dequantizes into a tile feeds a GEMM, with scales and zero points for each group") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  const auto [rows, threads, group] = GENERATE(table<int, int, int>({{16, 128, 64}, {128, 256, 32}}));
  const bool from_bytes = GENERATE(false, true);
  CAPTURE(space, rows, from_bytes);
  const auto scale = [](int n, int g) { return std::ldexp(1, (n + g) % 3 - 1); };
  const auto weight = [&, group = group](int n, int k) {
    return (code_at(n, k) - code_at(k / group, n)) * scale(n, k / group);
  };
  rig.check_block(threads, [&, rows = rows, group = group] {
    const auto A = rig.input({rows, 192}, T::f16, scattered), W = rig.input({128, 192}, T::u4, code_at);
    const auto scales = rig.input({128, 192 / group}, T::f16, scale);
    const auto zeros = rig.input({128, 192 / group}, T::f16, [](int n, int g) { return code_at(g, n); });
    const auto a = T::alloc_shared({rows, 64}, T::f16), bytes = T::alloc_shared({128, 32}, T::u8);
    const auto w = allocate(space, {128, 64}, T::f16), sums = T::alloc_fragment({rows, 128}, T::f32);
    T::clear(sums);
    for (auto k : T::Pipelined(3, {.num_stages = 2})) {
      T::copy(A(0, k * 64), a);
      T::copy(T::reinterpret(T::u8, W)(0, k * 32), bytes);
      for (auto [n, j] : T::Parallel(128, 64)) {
        const T::Expr code = from_bytes ? (bytes(n, j / 2) >> (j % 2 * 4)) & 15 : T::reinterpret(T::u4, bytes)(n, j);
        const T::Expr own = (k * 64 + j) / group;
        w(n, j) = (code - zeros(n, own)) * scales(n, own);
      }
      T::gemm(a, w, sums, {.transpose_b = true});
    }
    T::copy(sums, rig.output({rows, 128}, T::f16, product_with_transposed(scattered, weight, 192)));
  });
}

}  // namespace tilejit::test
