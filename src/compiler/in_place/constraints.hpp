// Linear constraints on integers, and a test for whether they contradict each other.
#pragma once
#include <cstdint>
#include <vector>

namespace tilejit::passes::in_place {

/// constant + the sum of factors[i] * (unknown number i). The last factor is never 0.
struct Linear {
  Linear(std::int64_t value = 0) : constant(value) {}
  static Linear unknown(int number);

  bool is_constant() const { return factors.empty(); }
  bool operator==(const Linear&) const = default;

  std::int64_t constant;
  std::vector<std::int64_t> factors;
};

Linear operator+(Linear a, const Linear& b);
Linear operator*(Linear a, std::int64_t factor);
inline Linear operator-(const Linear& a, const Linear& b) { return a + b * -1; }

/// All of these hold. With none, that is always so.
struct Constraints {
  std::vector<Linear> zero;
  std::vector<Linear> not_negative;
  std::vector<std::vector<Constraints>> choices;  ///< At least one of each.
  /// Choices that are used only once all but one are ruled out, so that many of them don't multiply the cases.
  std::vector<std::vector<Constraints>> lemmas;

  Constraints& operator&=(const Constraints& more);
};

inline Constraints operator&(Constraints a, const Constraints& b) { return a &= b; }
inline Constraints is_equal(const Linear& a, const Linear& b) { return {.zero = {a - b}}; }
inline Constraints at_most(const Linear& a, const Linear& b) { return {.not_negative = {b - a}}; }
inline Constraints is_below(const Linear& a, const Linear& b) { return at_most(a + 1, b); }
inline Constraints one_of(std::vector<Constraints> cases) { return {.choices = {std::move(cases)}}; }

/// True only if no integers satisfy the constraints. Each system of inequalities that is tried takes one from `budget`,
/// and the answer is false once that is spent.
bool is_contradiction(Constraints constraints, int& budget);

}  // namespace tilejit::passes::in_place
