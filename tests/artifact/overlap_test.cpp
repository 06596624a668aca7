#include "runtime/artifact/overlap.hpp"

#include <random>
#include <set>

#include "runtime/artifact/classify.hpp"
#include "support/strided_bytes.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

struct View {
  std::int64_t start;  ///< In bytes.
  Dims shape, strides;
  DType dtype = DType::u8;
};

BoundArgument bound_view(const View& view) {
  static std::array<std::byte, 1 << 14> bytes;
  BoundArgument argument;
  bind_view(&bytes.at(view.start), view.dtype, view.shape, view.strides, argument);
  return argument;
}

ParameterSpec spec_for(const View& view) {
  return {.dtype = view.dtype, .shape = std::vector<Formula>(view.shape.size())};
}

bool share_memory(const View& a, const View& b) {
  return overlap(spec_for(a), bound_view(a), spec_for(b), bound_view(b));
}

bool repeats(const View& view) { return overlaps_itself(spec_for(view), bound_view(view)); }

View random_view(std::mt19937& random) {
  View view{500 + static_cast<int>(random() % 40), {}, {}, std::array{DType::u8, DType::f16, DType::f32}[random() % 3]};
  for (int dim = 0; dim < 3; ++dim) {
    view.shape.push_back(static_cast<int>(random() % 5));
    view.strides.push_back(static_cast<int>(random() % 25) - 12);
  }
  return view;
}

std::set<std::int64_t> bytes_of(const View& view) {
  return strided_bytes(view.shape, view.strides, size_of(view.dtype), view.start);
}

TEST_CASE("overlaps agree with enumeration") {
  constexpr int trials = 20000;
  std::mt19937 random(1);
  int overlapping = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const View a = random_view(random), b = random_view(random);
    const std::set<std::int64_t> covered = bytes_of(a);
    const bool expected = std::ranges::any_of(bytes_of(b), [&](std::int64_t byte) { return covered.contains(byte); });
    CAPTURE(trial);
    REQUIRE(share_memory(a, b) == expected);
    overlapping += expected ? 1 : 0;
  }
  CHECK((overlapping > trials / 10 && overlapping < trials / 2));
}

TEST_CASE("overlaps of large slices are settled") {
  constexpr int rows = 1 << 24;
  const View left{0, {rows, 4096}, {8192, 1}};
  CHECK_FALSE(share_memory(left, {4096, {rows, 4096}, {8192, 1}}));
  CHECK(share_memory(left, {4095, {rows, 4096}, {8192, 1}}));
  CHECK(share_memory(left, {4097, {rows, 4096}, {8192, 1}}));
  CHECK(share_memory(left, {4097, {64, 32, rows / 32, 64}, {64, 8192, 32 * 8192, 1}}));
  CHECK_FALSE(share_memory({0, {rows}, {2}}, {1, {rows}, {4}}));
  CHECK(share_memory({0, {rows}, {2}}, {1, {rows}, {3}}));
  CHECK_FALSE(share_memory(left, {4096, {rows / 2, 4096}, {2 * 8192, 1}}));
  CHECK_FALSE(share_memory({0, {rows, 64}, {3 * 128, 1}}, {64, {rows, 64}, {2 * 128, 1}}));
  CHECK_FALSE(share_memory({0, {rows / 2, 500}, {2 * 1001, 2}}, {1, {rows, 500}, {1001, 2}}));
}

TEST_CASE("a view overlaps itself where enumeration says so") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 10000; ++trial) {
    const View view = random_view(random);
    const auto bytes = static_cast<std::size_t>(view.shape[0] * view.shape[1] * view.shape[2] * size_of(view.dtype));
    if (bytes == 0) continue;
    CAPTURE(trial);
    REQUIRE(repeats(view) == (bytes_of(view).size() < bytes));
    REQUIRE_FALSE((bound_view(view).row_major && repeats(view)));
  }
  CHECK(repeats({0, {3, 4}, {4, 2}}));
  CHECK(repeats({0, {3, 4}, {3, 2}}));
  CHECK_FALSE(repeats({0, {2, 4}, {3, 2}}));
  CHECK_FALSE(repeats({0, {64, 1 << 20, 32, 128}, {128, 64 * 128 * 32, -64 * 128, 1}}));
}

}  // namespace
}  // namespace tilejit::test
