#include <limits>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/arithmetic.hpp"
#include "compiler/lang/tracer.hpp"
#include "compiler/lang/types.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

using ir::Op;

/// An integer becomes the float of its width.
ir::Expr to_float(const Term& term) { return ir::cast(bits_of(term.node->dtype) == 64 ? f64 : f32, term.node); }

Expr float_function(Op op, const Operand& x) {
  const Term term = term_of(x);
  return make_expr(ir::apply(op, {to_float(term)}), term.where);
}

Expr to_whole_number(Op op, const Operand& x) { return is_float(term_of(x).node->dtype) ? float_function(op, x) : +x; }

Expr extremum(Op ignoring_nan, Op propagating_nan, const Operand& a, const Operand& b, MinMaxOptions options) {
  const bool propagates = options.propagate_nan && is_float(common_type(term_of(a), term_of(b)));
  return binary(propagates ? propagating_nan : ignoring_nan, a, b);
}

}  // namespace

Expr cast(DType dtype, const Operand& value) {
  const Term term = term_of(value);
  check_dtype(dtype, term.where);
  return make_expr(ir::cast(dtype, term.node), term.where);
}

Expr reinterpret(DType dtype, const Operand& value) {
  const Term term = term_of(value);
  check_dtype(dtype, term.where);
  const DType from = term.node->dtype;
  if (dtype == boolean && from != boolean) {
    fail_at(term.where, "reinterpret: most bit patterns of {} are no boolean. Compare with 0 instead.", from);
  }
  if (bits_of(dtype) != bits_of(from)) {
    fail_at(term.where, "reinterpret: {} has {} bits but {} has {}. First cast() the value to a type of {} bits.", from,
            bits_of(from), dtype, bits_of(dtype), bits_of(dtype));
  }
  return make_expr(ir::reinterpret(dtype, term.node), term.where);
}

Expr select(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  const Term test = term_of(condition);
  const Term a = term_of(if_true);
  const Term b = term_of(if_false);
  const DType dtype = a.node->dtype == b.node->dtype ? a.node->dtype : common_type(a, b);
  return make_expr(ir::apply(Op::select, {to_condition(test), to_type(dtype, a), to_type(dtype, b)}), test.where);
}

Expr infinity(DType dtype, Location where) {
  check_dtype(dtype, where);
  if (tilejit::detail::row_of(dtype).kind != tilejit::detail::DTypeKind::ieee_float)
    fail_at(where, "{} has no infinity. Use its largest value instead.", dtype);
  // No conversion gives this one, because conversion to fp8 saturates.
  constexpr Bits e5m2_infinity = 0x7c;
  return Access::expr(
      ir::constant(dtype, dtype == e5m2 ? e5m2_infinity : from_double(std::numeric_limits<double>::infinity(), dtype)));
}

Expr max(const Operand& a, const Operand& b, MinMaxOptions options) {
  return extremum(Op::max, Op::max_nan, a, b, options);
}

Expr min(const Operand& a, const Operand& b, MinMaxOptions options) {
  return extremum(Op::min, Op::min_nan, a, b, options);
}

Expr clamp(const Operand& value, const Operand& low, const Operand& high) {
  return min({max(value, low), term_of(value).where}, high);
}

Expr abs(const Operand& x) {
  const Term term = term_of(x);
  const DType dtype = term.node->dtype;
  if (!is_float(dtype) && !is_signed_integer(dtype)) return +x;
  return make_expr(ir::apply(Op::abs, {promoted(term)}), term.where);
}

Expr floor(const Operand& x) { return to_whole_number(Op::floor, x); }
Expr round(const Operand& x) { return to_whole_number(Op::round, x); }

Expr fma(const Operand& a, const Operand& b, const Operand& c) {
  const Term left = term_of(a), right = term_of(b), addend = term_of(c);
  const Term product{ir::constant(common_type(left, right), 0), left.is_number && right.is_number, left.where};
  const DType dtype = common_type(product, addend);
  if (!is_float(dtype)) fail_at(left.where, "fma takes floats, but its operands are {}. Write a * b + c.", dtype);
  return make_expr(ir::apply(Op::fma, {to_type(dtype, left), to_type(dtype, right), to_type(dtype, addend)}),
                   left.where);
}

Expr exp(const Operand& x) { return float_function(Op::exp, x); }
Expr log(const Operand& x) { return float_function(Op::log, x); }
Expr log2(const Operand& x) { return float_function(Op::log2, x); }
Expr log1p(const Operand& x) { return float_function(Op::log1p, x); }
Expr expm1(const Operand& x) { return float_function(Op::expm1, x); }
Expr sqrt(const Operand& x) { return float_function(Op::sqrt, x); }
Expr tanh(const Operand& x) { return float_function(Op::tanh, x); }
Expr erf(const Operand& x) { return float_function(Op::erf, x); }
Expr sin(const Operand& x) { return float_function(Op::sin, x); }
Expr cos(const Operand& x) { return float_function(Op::cos, x); }
Expr exp2(const Operand& x) { return float_function(Op::exp2, x); }
Expr rsqrt(const Operand& x) { return float_function(Op::rsqrt, x); }
Expr fast_exp(const Operand& x) { return float_function(Op::fast_exp, x); }
Expr fast_tanh(const Operand& x) { return float_function(Op::fast_tanh, x); }

Expr pow(const Operand& base, const Operand& exponent) {
  const Term left = term_of(base), right = term_of(exponent);
  const DType dtype = bits_of(common_type(left, right)) == 64 ? f64 : f32;
  return make_expr(ir::apply(Op::pow, {to_type(dtype, left), to_type(dtype, right)}), left.where);
}

Expr popcount(const Operand& x) {
  const Term term = term_of(x);
  require_integers("popcount", term, term);
  return make_expr(ir::cast(i32, ir::apply(Op::popcount, {to_bits(term.node)})), term.where);
}

Expr count_leading_zeros(const Operand& x) {
  const Term term = term_of(x);
  require_integers("count_leading_zeros", term, term);
  const ir::Expr bits = to_bits(term.node);
  const int added = bits_of(bits->dtype) - bits_of(term.node->dtype);
  return make_expr(ir::cast(i32, ir::apply(Op::leading_zeros, {bits})) - added, term.where);
}

Expr dot4(const Operand& a, const Operand& b) {
  const Term left = term_of(a), right = term_of(b);
  require_integers("dot4", left, right);
  return make_expr(ir::apply(Op::dot4, {ir::cast(i32, left.node), ir::cast(i32, right.node)}), left.where);
}

Expr sigmoid(const Operand& x) {
  const Term term = term_of(x);
  const ir::Expr decay = ir::apply(Op::exp, {ir::apply(Op::negate, {to_float(term)})});
  const ir::Expr one = ir::integer(1, decay->dtype);
  return make_expr(ir::apply(Op::divide, {one, ir::apply(Op::add, {one, decay})}), term.where);
}

Expr floordiv(const Operand& a, const Operand& b) { return integer_binary(Op::floor_div, "floordiv", a, b); }
Expr floormod(const Operand& a, const Operand& b) { return integer_binary(Op::floor_mod, "floormod", a, b); }

// Unlike floordiv(a + b - 1, b), this can't overflow and is right for a negative b.
Expr ceildiv(const Operand& a, const Operand& b) {
  const Location where = term_of(a).where;
  const Expr quotient = integer_binary(Op::floor_div, "ceildiv", a, b);
  const Expr is_inexact = Operand(floormod(a, b), where) != 0;
  return Operand(quotient, where) + is_inexact;
}

}  // namespace tilejit::lang
