// Formulas for signatures and launch plans that are written by hand.
#pragma once
#include "runtime/artifact/formula.hpp"

namespace tilejit::test {

inline Formula constant(std::int64_t value) { return {{{Formula::Code::constant, value}}}; }

inline Formula launch_value(int index) { return {{{Formula::Code::value, index}}}; }

template <class... Operands>
Formula formula(Formula::Code code, const Operands&... operands) {
  Formula result;
  (result.steps.insert(result.steps.end(), operands.steps.begin(), operands.steps.end()), ...);
  result.steps.push_back({code});
  return result;
}

}  // namespace tilejit::test
