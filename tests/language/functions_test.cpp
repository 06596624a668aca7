// Philox, and the scalar functions whose exact results are known.
#include <bit>
#include <cmath>

#include "language/rig.hpp"

namespace tilejit::test {

TEST_CASE("Philox gives the known answers that Random123 publishes") {
  Rig rig;
  const auto [seed, subsequence, offset, words] = GENERATE(table<std::uint64_t, std::uint64_t, std::uint64_t, Values>(
      {{0, 0, 0, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
       {~0ULL, ~0ULL, ~0ULL, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
       {0x299f31d0a4093822,
        0x0370734413198a2e,
        0x85a308d3243f6a88,
        {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}}));
  rig.check([&, seed = seed, subsequence = subsequence, offset = offset, words = words] {
    const std::array key{rig.scalar(T::u64, seed), rig.scalar(T::u64, subsequence), rig.scalar(T::u64, offset)};
    const auto out = rig.output({4}, T::u32, words);
    for (auto block : T::Kernel(1)) {
      const auto random = T::philox(key[0], key[1], key[2]);
      for (int word = 0; word < 4; ++word) out(word) = random.at(word);
    }
  });
}

TEST_CASE("neighbouring indices take the words of one Philox call") {
  Rig rig;
  const Values first{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  rig.check_block(32, [&] {
    const T::Expr zero = rig.input({1}, T::i32, 0)(0);
    const auto bits = rig.output({256, 4}, T::u32, [&](int, int j) { return first[j]; });
    const auto uniform = rig.output({4}, T::f32, [&](int j) { return std::ldexp(std::floor(first[j] / 256), -24); });
    for (auto [i, j] : T::Parallel(256, 4)) bits(i, j) = T::random_bits(zero, zero * i, j);
    for (auto j : T::Parallel(4)) uniform(j) = T::random_uniform(zero, 0, j);
    const auto agrees = rig.output({64}, T::boolean, 1);
    for (auto j : T::Parallel(64)) agrees(j) = T::random_bits(7, zero, 4 * j + 2) == T::philox(7, zero, j)[2];
  });
}

TEST_CASE("bits are counted in the operand's width") {
  Rig rig;
  const DType dtype = GENERATE(T::i32, T::u32, T::i64);
  const int width = bits_of(dtype);
  const auto value = [=](int n) {
    return n < 32 ? (std::int64_t{n} * 2654435761 & 0x7fffffff) >> n : dtype == T::u32 ? 1U << 31 : -1L;
  };
  const auto bits = [=](int n) { return static_cast<std::uint64_t>(value(n)) << (64 - width) >> (64 - width); };
  rig.check_block(32, [&] {
    const auto x = rig.input({33}, dtype, value);
    const auto ones = rig.output({33}, T::i32, [&](int n) { return std::popcount(bits(n)); });
    const auto zeros = rig.output({33}, T::i32, [&](int n) { return std::countl_zero(bits(n)) - (64 - width); });
    for (auto i : T::Parallel(33)) {
      ones(i) = T::popcount(x(i));
      zeros(i) = T::count_leading_zeros(x(i));
    }
  });
}

TEST_CASE("dot4 multiplies signed bytes") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto a = rig.input({2, 4}, T::i8, Values{-128, -128, -128, -128, 1, -2, 3, 127});
    const auto b = rig.input({2, 4}, T::i8, Values{-128, -128, -128, -128, 5, 6, -7, 127});
    const auto out = rig.output({2}, T::i32, Values{65536, 5 - 12 - 21 + 127 * 127});
    for (auto i : T::Parallel(2)) out(i) = T::dot4(T::reinterpret(T::u32, a)(i, 0), T::reinterpret(T::i32, b)(i, 0));
  });
}

TEST_CASE("pow has C's special cases, and log1p and expm1 keep small arguments") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto base = rig.input({6}, T::f32, Values{2, -2, -2, 0, not_a_number, 9});
    const auto exponent = rig.input({6}, T::f32, Values{10, 3, 0.5, -1, 0, 0.5});
    const auto powers = rig.output({6}, T::f16, Values{1024, -8, not_a_number, infinite, 1, 3});
    for (auto i : T::Parallel(6)) powers(i) = T::pow(base(i), exponent(i));
    const Values points{1e-20, -1e-9, 1, -1};
    const auto x = rig.input({4}, T::f32, points);
    const auto logs = rig.output({4}, T::bf16, [&](int n) { return std::log1p(points[n]); });
    const auto exponentials = rig.output({4}, T::bf16, [&](int n) { return std::expm1(points[n]); });
    for (auto i : T::Parallel(4)) {
      logs(i) = T::log1p(x(i));
      exponentials(i) = T::expm1(x(i));
    }
  });
}

}  // namespace tilejit::test
