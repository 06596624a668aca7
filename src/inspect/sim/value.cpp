#include "inspect/sim/value.hpp"

#include <limits>

#include "compiler/ir/scalar_ops.hpp"

namespace tilejit::sim {

Origins::Origins()
    : descriptions_{"",
                    "a tile or a register that was read before it was written",
                    "shared memory that was read before it was written",
                    "the bytes of an mbarrier",
                    "an integer division by zero",
                    "an element that another block of the kernel wrote, with no release and acquire between them"} {}

Origin Origins::of(std::string_view buffer, const Location& declared) {
  const std::string place = declared.line() == 0 ? "" : fmt::format(" ({})", to_string(declared));
  std::string description = fmt::format("a part of {}{} that was read before it was written", buffer, place);
  const auto index = std::ranges::find(descriptions_, description) - descriptions_.begin();
  if (index > std::numeric_limits<std::uint8_t>::max()) return Origin::unnamed;
  if (index == std::ssize(descriptions_)) descriptions_.push_back(std::move(description));
  return static_cast<Origin>(index);
}

std::string Origins::explain(Origin origin, std::string_view use) const {
  return fmt::format("undefined data reaches {}. It comes from {}", use,
                     descriptions_[static_cast<std::size_t>(origin)]);
}

Value convert(Value value, DType from, DType to) { return {tilejit::convert(value.bits, from, to), value.origin}; }

Value combine(ir::Op op, DType dtype, Value a, Value b) {
  const DType wide = arithmetic_type(dtype);
  const Bits result = ir::evaluate(op, wide, wide, convert(a, dtype, wide).bits, convert(b, dtype, wide).bits);
  return convert(Value{result, merge(a.origin, b.origin)}, wide, dtype);
}

Value multiply_add(DType dtype, Value a, Value b, Value c) {
  const double result = to_double(a.bits, dtype) * to_double(b.bits, dtype) + to_double(c.bits, dtype);
  return {from_double(result, dtype), merge(a.origin, merge(b.origin, c.origin))};
}

Value combine_atomically(ir::Op op, DType dtype, ir::Space space, Value old, Value operand) {
  if (op == ir::Op::exchange) return operand;
  if (op != ir::Op::add || dtype != DType::f32 || space != ir::Space::global) return combine(op, dtype, old, operand);
  const auto flushed = [](Value value) {
    constexpr Bits exponent = 0x7f800000, sign = 0x80000000;
    return (value.bits & exponent) == 0 ? Value{value.bits & sign, value.origin} : value;
  };
  return flushed(combine(op, dtype, flushed(old), flushed(operand)));
}

}  // namespace tilejit::sim
