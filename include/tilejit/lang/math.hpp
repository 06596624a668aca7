// Functions of scalar values.
#pragma once
#include <concepts>
#include <tilejit/lang/expr.hpp>
#include <type_traits>

namespace tilejit::lang {

/// To a float: nearest even, and fp8 saturates. Float to integer: toward zero, saturating. Integer to integer: wraps.
Expr cast(DType dtype, const Operand& value);

/// The same bits as another type of the same size.
Expr reinterpret(DType dtype, const Operand& value);

/// On the GPU only the chosen value is evaluated.
Expr select(const Operand& condition, const Operand& if_true, const Operand& if_false);

Expr infinity(DType dtype, detail::Location where = detail::Location::current());

struct MinMaxOptions {
  bool propagate_nan = false;  ///< Otherwise a NaN operand is ignored.
};

Expr max(const Operand& a, const Operand& b, MinMaxOptions options = {});
Expr min(const Operand& a, const Operand& b, MinMaxOptions options = {});
Expr clamp(const Operand& value, const Operand& low, const Operand& high);
Expr abs(const Operand& x);
Expr floor(const Operand& x);
/// Ties go to the even neighbour.
Expr round(const Operand& x);

/// `a * b + c` on floats, rounded once.
Expr fma(const Operand& a, const Operand& b, const Operand& c);

Expr exp(const Operand& x);
Expr log(const Operand& x);
Expr log2(const Operand& x);
Expr log1p(const Operand& x);
Expr expm1(const Operand& x);
Expr pow(const Operand& base, const Operand& exponent);
Expr sqrt(const Operand& x);
Expr tanh(const Operand& x);
Expr sigmoid(const Operand& x);
Expr erf(const Operand& x);
Expr sin(const Operand& x);
Expr cos(const Operand& x);

// Of an integer, among the bits of its own dtype. Both give an i32.
Expr popcount(const Operand& x);
Expr count_leading_zeros(const Operand& x);

/// The dot product of the four signed bytes in the low 32 bits of each integer, as an i32: one dp4a.
Expr dot4(const Operand& a, const Operand& b);

// The hardware's approximations.
Expr exp2(const Operand& x);
Expr rsqrt(const Operand& x);
Expr fast_exp(const Operand& x);
Expr fast_tanh(const Operand& x);

// Integer division that rounds down or up, whatever the signs. The remainder has the sign of `b`.
Expr floordiv(const Operand& a, const Operand& b);
Expr floormod(const Operand& a, const Operand& b);
Expr ceildiv(const Operand& a, const Operand& b);

namespace detail {

[[noreturn]] void fail_division_by_zero(Location where);

}  // namespace detail

// The same on two C++ integers.
template <std::integral A, std::integral B>
constexpr auto floordiv(A a, B b, detail::Location where = detail::Location::current()) {
  if (b == 0) detail::fail_division_by_zero(where);
  const decltype(a / b) quotient = a / b;
  return a % b != 0 && (a > 0) != (b > 0) ? quotient - 1 : quotient;
}

template <std::integral A, std::integral B>
constexpr auto floormod(A a, B b, detail::Location where = detail::Location::current()) {
  if (b == 0) detail::fail_division_by_zero(where);
  const decltype(a % b) rest = a % b;
  return rest != 0 && (a > 0) != (b > 0) ? rest + b : rest;
}

template <std::integral A, std::integral B>
constexpr auto ceildiv(A a, B b, detail::Location where = detail::Location::current()) {
  const auto quotient = floordiv(a, b, where);
  return a % b != 0 ? quotient + 1 : quotient;
}

}  // namespace tilejit::lang
