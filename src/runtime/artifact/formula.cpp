#include "runtime/artifact/formula.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.hpp"
#include "base/math.hpp"

namespace tilejit {
namespace {

using Code = Formula::Code;

/// A fault is carried as a value, so that the side of a `select` that isn't taken may divide by zero.
struct Operand {
  std::int64_t value;
  const char* fault;
};

constexpr Operand overflow{0, "overflows"};

Operand divide(Code code, std::int64_t a, std::int64_t b) {
  if (b == 0) return {0, "divides by zero"};
  if (b == -1 && a == std::numeric_limits<std::int64_t>::min()) return overflow;
  if (code == Code::divide) return {a / b, nullptr};
  if (code == Code::floor_div) return {floor_div(a, b), nullptr};
  const std::int64_t rest = a % b;
  return {code == Code::floor_mod && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, nullptr};
}

Operand shift(Code code, std::int64_t a, std::int64_t b) {
  if (b < 0 || b > 63) return overflow;
  if (code == Code::shift_right) return {a >> b, nullptr};
  return (a << b) >> b == a ? Operand{a << b, nullptr} : overflow;
}

Operand combine(Code code, std::int64_t a, std::int64_t b) {
  Operand result{0, nullptr};
  switch (code) {
    case Code::add: return __builtin_add_overflow(a, b, &result.value) ? overflow : result;
    case Code::subtract: return __builtin_sub_overflow(a, b, &result.value) ? overflow : result;
    case Code::multiply: return __builtin_mul_overflow(a, b, &result.value) ? overflow : result;
    case Code::divide:
    case Code::remainder:
    case Code::floor_div:
    case Code::floor_mod: return divide(code, a, b);
    case Code::shift_left:
    case Code::shift_right: return shift(code, a, b);
    case Code::min: return {std::min(a, b), nullptr};
    case Code::max: return {std::max(a, b), nullptr};
    case Code::bit_and: return {a & b, nullptr};
    case Code::bit_or: return {a | b, nullptr};
    case Code::bit_xor: return {a ^ b, nullptr};
    case Code::equal: return {a == b ? 1 : 0, nullptr};
    case Code::less: return {a < b ? 1 : 0, nullptr};
    default: internal_error("a formula has an unknown operation");
  }
}

}  // namespace

std::int64_t run_steps(const Formula& formula, std::span<const std::int64_t> values) {
  std::array<Operand, 128> stack;
  std::size_t depth = 0;
  const auto pop = [&] {
    if (depth == 0) internal_error("a formula lacks an operand");
    return stack[--depth];
  };
  for (const auto& [code, operand] : formula.steps) {
    Operand result{operand, nullptr};
    if (code == Code::value) {
      ensure(static_cast<std::size_t>(operand) < values.size(), "a formula names an unknown value");
      result.value = values[static_cast<std::size_t>(operand)];
    } else if (code == Code::select) {
      const Operand if_false = pop(), if_true = pop(), condition = pop();
      result = condition.value != 0 ? if_true : if_false;
      if (condition.fault != nullptr) result = condition;
    } else if (code != Code::constant) {
      const Operand b = pop(), a = pop();
      const Operand& faulty = a.fault != nullptr ? a : b;
      result = faulty.fault != nullptr ? faulty : combine(code, a.value, b.value);
    }
    if (depth == stack.size()) fail("an extent or a grid size nests more than {} deep; simplify it.", stack.size());
    stack[depth++] = result;
  }
  const Operand result = pop();
  if (result.fault != nullptr) fail("an extent or a grid size {} with these arguments.", result.fault);
  return result.value;
}

}  // namespace tilejit
