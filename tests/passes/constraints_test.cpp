#include "compiler/in_place/constraints.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "support/test.hpp"

namespace tilejit::passes::in_place {
namespace {

using Point = std::array<int, 3>;

bool satisfies(const Point& point, const Constraints& constraints) {
  const auto value = [&](const Linear& sum) {
    return std::inner_product(sum.factors.begin(), sum.factors.end(), point.begin(), sum.constant);
  };
  const auto is_met = [&](const std::vector<Constraints>& cases) {
    return std::ranges::any_of(cases, [&](const Constraints& one) { return satisfies(point, one); });
  };
  return std::ranges::all_of(constraints.zero, [&](const Linear& sum) { return value(sum) == 0; }) &&
         std::ranges::all_of(constraints.not_negative, [&](const Linear& sum) { return value(sum) >= 0; }) &&
         std::ranges::all_of(constraints.choices, is_met);
}

TEST_CASE("contradictions agree with enumeration") {
  constexpr int trials = 3000, side = 6;
  std::mt19937 random(1);
  const auto draw = [&](int most) { return static_cast<int>(random() % (2 * most + 1)) - most; };
  const auto any_constraint = [&] {
    Linear sum = draw(20);
    for (int unknown = 0; unknown < 3; ++unknown) sum = sum + Linear::unknown(unknown) * draw(7);
    return random() % 3 == 0 ? is_equal(sum, 0) : at_most(0, sum);
  };
  int unsolvable = 0, shown = 0;
  for (int trial = 0; trial < trials; ++trial) {
    Constraints all = one_of({any_constraint(), any_constraint()});
    for (int unknown = 0; unknown < 3; ++unknown)
      all &= at_most(0, Linear::unknown(unknown)) & is_below(Linear::unknown(unknown), side);
    for (int count = 0; count < 3; ++count) all &= any_constraint();
    bool is_solvable = false;
    for (int n = 0; n < side * side * side; ++n)
      is_solvable |= satisfies({n % side, n / side % side, n / side / side}, all);
    int budget = 100;
    const bool is_refuted = is_contradiction(all, budget);
    CAPTURE(trial);
    REQUIRE_FALSE((is_refuted && is_solvable));
    unsolvable += is_solvable ? 0 : 1;
    shown += is_refuted ? 1 : 0;
  }
  CHECK((unsolvable > trials / 4 && unsolvable < trials * 9 / 10));
  CHECK(shown > unsolvable * 95 / 100);
}

}  // namespace
}  // namespace tilejit::passes::in_place
