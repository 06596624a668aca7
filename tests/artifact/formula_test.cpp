#include "runtime/artifact/geometry.hpp"
#include "support/formulas.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using Code = Formula::Code;

std::int64_t compute(Code code, std::int64_t a, std::int64_t b) {
  return evaluate(formula(code, launch_value(0), constant(b)), std::vector{a});
}

TEST_CASE("formulas compute as the language does") {
  const auto [code, a, b, want] = GENERATE(table<Code, int, int, int>({{Code::add, 5, -7, -2},
                                                                       {Code::subtract, 5, 7, -2},
                                                                       {Code::multiply, -5, 7, -35},
                                                                       {Code::divide, -9, 4, -2},
                                                                       {Code::remainder, -9, 4, -1},
                                                                       {Code::floor_div, -9, 4, -3},
                                                                       {Code::floor_mod, -9, 4, 3},
                                                                       {Code::floor_mod, 9, -4, -3},
                                                                       {Code::floor_mod, 8, -4, 0},
                                                                       {Code::min, 3, -4, -4},
                                                                       {Code::max, 3, -4, 3},
                                                                       {Code::shift_left, -3, 2, -12},
                                                                       {Code::shift_right, -9, 1, -5},
                                                                       {Code::bit_and, 6, 3, 2},
                                                                       {Code::bit_or, 6, 3, 7},
                                                                       {Code::bit_xor, 6, 3, 5},
                                                                       {Code::equal, 3, 3, 1},
                                                                       {Code::less, 3, 3, 0}}));
  CHECK(compute(code, a, b) == want);
}

TEST_CASE("a formula that overflows or divides by zero throws") {
  for (const Code code : {Code::divide, Code::remainder, Code::floor_div, Code::floor_mod}) {
    CHECK_THROWS_WITH(compute(code, 1, 0), contains("divides by zero"));
    CHECK_THROWS_WITH(compute(code, INT64_MIN, -1), contains("overflows"));
  }
  for (const Code code : {Code::add, Code::multiply, Code::shift_left}) {
    CHECK_THROWS_WITH(compute(code, INT64_MAX, 2), contains("overflows"));
  }
}

TEST_CASE("select guards a division") {
  const Formula guarded =
      formula(Code::select, launch_value(0), formula(Code::divide, constant(12), launch_value(0)), constant(-1));
  CHECK(evaluate(guarded, std::vector<std::int64_t>{4}) == 3);
  CHECK(evaluate(guarded, std::vector<std::int64_t>{0}) == -1);
}

TEST_CASE("a grid's blocks are counted without overflow") {
  const KernelPlan plan{.symbol = "k", .grid = {launch_value(0), launch_value(1), launch_value(2)}};
  const auto count = [&](std::int64_t x, std::int64_t y, std::int64_t z) { return block_count(plan, {{x, y, z}}); };
  CHECK(count(2, 70000, 3) == 420000);
  CHECK(count(INT32_MAX, 1, 1) == INT32_MAX);
  CHECK(count(-2, -2, 1) == 0);
  CHECK(count(INT64_MAX, INT64_MAX, 0) == 0);
  CHECK_THROWS_WITH(count(65536, 32768, 1), contains("more than 2147483647 blocks"));
  CHECK_THROWS_WITH(count(INT64_MAX, INT64_MAX, INT64_MAX), contains("more than 2147483647 blocks"));
}

}  // namespace
}  // namespace tilejit::test
