#pragma once
#include <cstdint>
#include <span>
#include <vector>

namespace tilejit {

/// An integer computed at launch from the launch-time values, in postfix order.
struct Formula {
  enum class Code : std::uint8_t {
    // clang-format off
    constant,  ///< Pushes `operand`.
    value,     ///< Pushes launch-time value number `operand`.
    add, subtract, multiply, divide, remainder, floor_div, floor_mod, min, max, shift_left, shift_right,
    bit_and, bit_or, bit_xor, equal, less,
    select,  ///< Pops the value for false, the value for true and the condition.
    // clang-format on
  };
  struct Step {
    Code code;
    std::int64_t operand = 0;
  };
  std::vector<Step> steps;
};

std::int64_t run_steps(const Formula& formula, std::span<const std::int64_t> values);

/// Allocates nothing. Throws on a division by zero or an overflow. Inline, since each launch reads many lone numbers.
inline std::int64_t evaluate(const Formula& formula, std::span<const std::int64_t> values) {
  if (formula.steps.size() == 1) {
    const auto [code, operand] = formula.steps[0];
    if (code == Formula::Code::constant) return operand;
    const auto number = static_cast<std::size_t>(operand);
    if (code == Formula::Code::value && number < values.size()) return values[number];
  }
  return run_steps(formula, values);
}

}  // namespace tilejit
