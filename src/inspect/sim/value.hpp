// Values that may be undefined. Undefined data may be copied and computed with; it is a fault only where it would
// decide what the program does.
#pragma once
#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/expr.hpp"

namespace tilejit::sim {

/// Where undefined data came from. `Origins` hands out further values.
enum class Origin : std::uint8_t { defined, unnamed, unwritten_shared, mbarrier, division_by_zero, other_block };

struct Value {
  Bits bits = 0;
  Origin origin = Origin::defined;

  bool defined() const { return origin == Origin::defined; }
  std::int64_t integer() const { return static_cast<std::int64_t>(bits); }
};

/// Undefined if either is.
constexpr Origin merge(Origin a, Origin b) { return std::max(a, b); }

class Origins {
 public:
  Origins();

  /// The origin of whatever is read from a buffer before it is written.
  Origin of(std::string_view buffer, const Location& declared);

  /// The report for undefined data that reaches `use`, such as "a branch".
  std::string explain(Origin origin, std::string_view use) const;

 private:
  std::vector<std::string> descriptions_;
};

Value convert(Value value, DType from, DType to);

/// `op` on two values of any one dtype, done in its `arithmetic_type`.
Value combine(ir::Op op, DType dtype, Value a, Value b);

/// `a * b + c` on 16-bit floats, rounded once.
Value multiply_add(DType dtype, Value a, Value b, Value c);

/// `combine` by an atomic. One that adds f32 in global memory takes subnormals for 0.
Value combine_atomically(ir::Op op, DType dtype, ir::Space space, Value old, Value operand);

/// What a compare-and-swap leaves in an element.
inline Value swapped_if(Value old, Value expected, Value desired) {
  const Value result = old.bits == expected.bits ? desired : old;
  return {result.bits, merge(result.origin, merge(old.origin, expected.origin))};
}

}  // namespace tilejit::sim
