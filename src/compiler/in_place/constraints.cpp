// Fourier-Motzkin elimination with the Omega test's rules for integers (Pugh, 1991), under a search over the choices.
#include "compiler/in_place/constraints.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "base/math.hpp"

namespace tilejit::passes::in_place {
namespace {

using std::int64_t;

constexpr std::size_t max_inequalities = 500;

int64_t factor_of(const Linear& sum, std::size_t unknown) {
  return unknown < sum.factors.size() ? sum.factors[unknown] : 0;
}

void drop_trailing_zeros(Linear& sum) {
  while (!sum.factors.empty() && sum.factors.back() == 0) sum.factors.pop_back();
}

/// a * x + b * y, unless that overflows.
std::optional<Linear> combined(const Linear& a, int64_t x, const Linear& b, int64_t y) {
  bool fits = true;
  const auto mix = [&](int64_t first, int64_t second) {
    constexpr int64_t limit = int64_t{1} << 60;
    fits &= !__builtin_mul_overflow(first, x, &first) && !__builtin_mul_overflow(second, y, &second) &&
            !__builtin_add_overflow(first, second, &first) && first > -limit && first < limit;
    return first;
  };
  Linear sum(mix(a.constant, b.constant));
  sum.factors.resize(std::max(a.factors.size(), b.factors.size()));
  for (std::size_t i = 0; i < sum.factors.size(); ++i) sum.factors[i] = mix(factor_of(a, i), factor_of(b, i));
  drop_trailing_zeros(sum);
  return fits ? std::optional(std::move(sum)) : std::nullopt;
}

/// Divides by the factors' greatest common divisor, rounding the constant down. Says whether nothing was rounded.
bool reduce(Linear& sum) {
  int64_t divisor = 0;
  for (const int64_t factor : sum.factors) divisor = std::gcd(divisor, factor);
  if (divisor == 0) return sum.constant == 0;
  for (int64_t& factor : sum.factors) factor /= divisor;
  const bool is_exact = sum.constant % divisor == 0;
  sum.constant = floor_div(sum.constant, divisor);
  return is_exact;
}

/// Removes one unknown after another. Forgetting a constraint can only hide a contradiction, so one that overflows is
/// dropped.
class Elimination {
 public:
  explicit Elimination(const Constraints& given) : zero_(given.zero), not_negative_(given.not_negative) {}

  bool finds_contradiction() {
    while (true) {
      if (!solve_equations() || !tighten()) return true;
      if (!zero_.empty()) continue;
      if (not_negative_.empty() || not_negative_.size() > max_inequalities) return false;
      eliminate();
    }
  }

 private:
  /// Takes the unknown's factor times `step` from every constraint.
  void substitute(std::size_t unknown, const Linear& step) {
    for (std::vector<Linear>* sums : {&zero_, &not_negative_}) {
      for (Linear& sum : *sums) {
        if (const int64_t factor = factor_of(sum, unknown)) sum = combined(sum, 1, step, -factor).value_or(0);
      }
    }
  }

  /// False if there is no solution.
  bool solve_equations() {
    while (!zero_.empty()) {
      if (!reduce(zero_.back())) return false;
      Linear step = zero_.back();
      if (step.is_constant()) {
        zero_.pop_back();
        continue;
      }
      const auto size = [](int64_t factor) { return std::pair(factor == 0, std::abs(factor)); };
      const std::size_t unknown = std::ranges::min_element(step.factors, {}, size) - step.factors.begin();
      const int64_t pivot = step.factors[unknown];
      for (int64_t& factor : step.factors) factor /= pivot;
      step.constant /= pivot;
      // Without a factor of 1, a change of unknowns shrinks the others, as a step of Euclid's algorithm does.
      if (std::abs(pivot) != 1) step.factors[unknown] = 0;
      substitute(unknown, step);
    }
    return true;
  }

  /// Keeps the strongest of parallel inequalities, and makes an equation of two that meet. False if two cross.
  bool tighten() {
    std::map<std::vector<int64_t>, int64_t> strongest;
    for (Linear& sum : not_negative_) {
      reduce(sum);
      if (sum.is_constant() && sum.constant < 0) return false;
      if (sum.is_constant()) continue;
      int64_t& constant = strongest.try_emplace(std::move(sum.factors), sum.constant).first->second;
      constant = std::min(constant, sum.constant);
    }
    not_negative_.clear();
    for (const auto& [factors, constant] : strongest) {
      Linear& sum = not_negative_.emplace_back(constant);
      sum.factors = factors;
      const auto opposite = factors.back() > 0 ? strongest.find((sum * -1).factors) : strongest.end();
      if (opposite == strongest.end()) continue;
      if (constant + opposite->second < 0) return false;
      if (constant + opposite->second == 0) zero_.push_back(sum);
    }
    return true;
  }

  /// The inequalities that bound an unknown from one side.
  struct Bounds {
    int count = 0;
    bool are_unit = true;
  };

  void eliminate() {
    std::vector<Bounds> lower, upper;
    for (const Linear& sum : not_negative_) {
      lower.resize(std::max(lower.size(), sum.factors.size()));
      upper.resize(lower.size());
      for (std::size_t i = 0; i < sum.factors.size(); ++i) {
        if (sum.factors[i] == 0) continue;
        Bounds& bounds = sum.factors[i] > 0 ? lower[i] : upper[i];
        bounds = {bounds.count + 1, bounds.are_unit && std::abs(sum.factors[i]) == 1};
      }
    }
    const auto is_easily_met = [&](const Linear& sum) {
      for (std::size_t i = 0; i < sum.factors.size(); ++i) {
        if (sum.factors[i] != 0 && lower[i].count * upper[i].count == 0) return true;
      }
      return false;
    };
    if (std::erase_if(not_negative_, is_easily_met) > 0) return;

    // With factors of 1 on one side, what remains has integer solutions exactly where the whole has.
    const auto cost = [&](std::size_t i) {
      return std::tuple(lower[i].count == 0, !lower[i].are_unit && !upper[i].are_unit, lower[i].count * upper[i].count);
    };
    std::size_t cheapest = 0;
    for (std::size_t i = 1; i < lower.size(); ++i) cheapest = cost(i) < cost(cheapest) ? i : cheapest;
    eliminate(cheapest);
  }

  void eliminate(std::size_t unknown) {
    std::vector<Linear> rest;
    for (const Linear& sum : not_negative_) {
      const int64_t factor = factor_of(sum, unknown);
      if (factor == 0) rest.push_back(sum);
      if (factor <= 0) continue;
      for (const Linear& other : not_negative_) {
        const int64_t other_factor = factor_of(other, unknown);
        if (other_factor < 0) rest.push_back(combined(sum, -other_factor, other, factor).value_or(0));
      }
    }
    not_negative_ = std::move(rest);
  }

  std::vector<Linear> zero_;
  std::vector<Linear> not_negative_;
};

/// Removes the cases that contradict what is known, and makes a lone survivor known. False if a choice has no case
/// left.
bool narrow(Constraints& known, std::vector<std::vector<Constraints>>& choices, int& budget, bool& has_learned) {
  for (std::size_t next = 0; next < choices.size() && budget > 0;) {
    std::erase_if(choices[next], [&](const Constraints& option) {
      --budget;
      return Elimination(Constraints{known.zero, known.not_negative} & option).finds_contradiction();
    });
    if (choices[next].empty()) return false;
    if (choices[next].size() > 1) {
      ++next;
      continue;
    }
    const Constraints survivor = std::move(choices[next].front());
    choices.erase(choices.begin() + static_cast<std::ptrdiff_t>(next));
    known &= survivor;
    has_learned = true;
  }
  return true;
}

}  // namespace

Linear Linear::unknown(int number) {
  Linear sum;
  sum.factors.resize(number + 1);
  sum.factors.back() = 1;
  return sum;
}

Linear operator+(Linear a, const Linear& b) {
  a.constant += b.constant;
  a.factors.resize(std::max(a.factors.size(), b.factors.size()));
  for (std::size_t i = 0; i < b.factors.size(); ++i) a.factors[i] += b.factors[i];
  drop_trailing_zeros(a);
  return a;
}

Linear operator*(Linear a, int64_t factor) {
  a.constant *= factor;
  for (int64_t& own : a.factors) own *= factor;
  drop_trailing_zeros(a);
  return a;
}

Constraints& Constraints::operator&=(const Constraints& more) {
  zero.insert(zero.end(), more.zero.begin(), more.zero.end());
  not_negative.insert(not_negative.end(), more.not_negative.begin(), more.not_negative.end());
  choices.insert(choices.end(), more.choices.begin(), more.choices.end());
  lemmas.insert(lemmas.end(), more.lemmas.begin(), more.lemmas.end());
  return *this;
}

bool is_contradiction(Constraints constraints, int& budget) {
  if (--budget < 0) return false;
  if (Elimination(constraints).finds_contradiction()) return true;
  for (bool has_learned = true; std::exchange(has_learned, false);) {
    if (!narrow(constraints, constraints.choices, budget, has_learned)) return true;
    if (!narrow(constraints, constraints.lemmas, budget, has_learned)) return true;
  }
  if (constraints.choices.empty()) return false;
  const std::vector<Constraints> cases = std::move(constraints.choices.front());
  constraints.choices.erase(constraints.choices.begin());
  return std::ranges::all_of(cases,
                             [&](const Constraints& one) { return is_contradiction(constraints & one, budget); });
}

}  // namespace tilejit::passes::in_place
