// Values and their operators.
#include "compiler/lang/arithmetic.hpp"
#include "compiler/lang/tracer.hpp"
#include "compiler/lang/types.hpp"

namespace tilejit::lang {
namespace {

using ir::Op;

Expr shift(Op op, std::string_view symbol, const Operand& value, const Operand& count) {
  const Term left = term_of(value);
  const Term right = term_of(count);
  require_integers(symbol, left, right);
  // The result has the left side's type, but a C++ number there may widen: 1 << n for a 64-bit n.
  DType dtype = arithmetic_type(left.node->dtype);
  if (left.is_number && !right.is_number && bits_of(right.node->dtype) >= bits_of(dtype)) dtype = right.node->dtype;

  ir::Expr places = promoted(right);
  if (size_of(places->dtype) > size_of(dtype)) {
    places = ir::apply(Op::min, {ir::cast(u64, places), ir::integer(bits_of(dtype), u64)});
  }
  return make_expr(ir::apply(op, {to_type(dtype, left), ir::cast(dtype, places)}), left.where);
}

Expr logical(Op op, const Operand& a, const Operand& b) {
  const Term left = term_of(a);
  return make_expr(ir::apply(op, {to_condition(left), to_condition(term_of(b))}), left.where);
}

}  // namespace

Expr::Expr(Number number) : node_(ir::constant(number.dtype(), number.bits())), is_number_(true) {}

DType Expr::dtype() const { return node_->dtype; }

Expr operator+(const Operand& a, const Operand& b) { return binary(Op::add, a, b); }
Expr operator-(const Operand& a, const Operand& b) { return binary(Op::subtract, a, b); }
Expr operator*(const Operand& a, const Operand& b) { return binary(Op::multiply, a, b); }
Expr operator/(const Operand& a, const Operand& b) { return binary(Op::divide, a, b); }
Expr operator%(const Operand& a, const Operand& b) { return integer_binary(Op::remainder, "%", a, b); }

Expr operator+(const Operand& a) {
  const Term term = term_of(a);
  return Access::expr(promoted(term), term.is_number);
}

Expr operator-(const Operand& a) {
  const Term term = term_of(a);
  const ir::Expr value = promoted(term);
  if (value->op != Op::constant) return make_expr(ir::apply(Op::negate, {value}), term.where);
  if (!is_float(value->dtype)) return Access::expr(ir::apply(Op::negate, {value}), term.is_number);
  const Bits sign = Bits{1} << (bits_of(value->dtype) - 1);
  return Access::expr(ir::constant(value->dtype, value->bits ^ sign), term.is_number);
}

Expr operator&(const Operand& a, const Operand& b) { return integer_binary(Op::bit_and, "&", a, b); }
Expr operator|(const Operand& a, const Operand& b) { return integer_binary(Op::bit_or, "|", a, b); }
Expr operator^(const Operand& a, const Operand& b) { return integer_binary(Op::bit_xor, "^", a, b); }
Expr operator<<(const Operand& value, const Operand& count) { return shift(Op::shift_left, "<<", value, count); }
Expr operator>>(const Operand& value, const Operand& count) { return shift(Op::shift_right, ">>", value, count); }

Expr operator~(const Operand& a) {
  const Term term = term_of(a);
  require_integers("~", term, term);
  return make_expr(ir::apply(Op::bit_not, {promoted(term)}), term.where);
}

Expr operator==(const Operand& a, const Operand& b) { return binary(Op::equal, a, b); }
Expr operator!=(const Operand& a, const Operand& b) { return binary(Op::not_equal, a, b); }
Expr operator<(const Operand& a, const Operand& b) { return binary(Op::less, a, b); }
Expr operator<=(const Operand& a, const Operand& b) { return binary(Op::less_equal, a, b); }
Expr operator>(const Operand& a, const Operand& b) { return binary(Op::less, b, a); }
Expr operator>=(const Operand& a, const Operand& b) { return binary(Op::less_equal, b, a); }

Expr operator&&(const Operand& a, const Operand& b) { return logical(Op::logical_and, a, b); }
Expr operator||(const Operand& a, const Operand& b) { return logical(Op::logical_or, a, b); }

Expr operator!(const Operand& a) {
  const Term term = term_of(a);
  return make_expr(ir::apply(Op::logical_not, {to_condition(term)}), term.where);
}

}  // namespace tilejit::lang
