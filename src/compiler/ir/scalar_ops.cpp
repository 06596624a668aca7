#include "compiler/ir/scalar_ops.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <type_traits>

namespace tilejit::ir {
namespace {

template <class T>
Bits compare(Op op, T a, T b) {
  switch (op) {
    case Op::equal: return static_cast<Bits>(a == b);
    case Op::not_equal: return static_cast<Bits>(a != b);
    case Op::less: return static_cast<Bits>(a < b);
    default: return static_cast<Bits>(a <= b);
  }
}

template <class T>
T divide(Op op, T a, T b) {
  using Unsigned = std::make_unsigned_t<T>;
  const bool wants_quotient = op == Op::divide || op == Op::floor_div;
  if (b == 0) return wants_quotient ? static_cast<T>(-1) : a;
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return wants_quotient ? static_cast<T>(-static_cast<Unsigned>(a)) : 0;
    const bool rounds_down = (op == Op::floor_div || op == Op::floor_mod) && (a < 0) != (b < 0) && a % b != 0;
    if (rounds_down) return wants_quotient ? a / b - 1 : a % b + b;
  }
  return wants_quotient ? a / b : a % b;
}

int dot4(Bits a, Bits b) {
  int sum = 0;
  for (const int shift : {0, 8, 16, 24})
    sum += static_cast<std::int8_t>(a >> shift) * static_cast<std::int8_t>(b >> shift);
  return sum;
}

template <class T>
T integer_result(Op op, T a, T b) {
  using Unsigned = std::make_unsigned_t<T>;
  constexpr Unsigned width = 8 * sizeof(T);
  const auto x = static_cast<Unsigned>(a);
  const auto y = static_cast<Unsigned>(b);
  switch (op) {
    case Op::add: return static_cast<T>(x + y);
    case Op::subtract: return static_cast<T>(x - y);
    case Op::multiply: return static_cast<T>(x * y);
    case Op::negate: return static_cast<T>(-x);
    case Op::abs: return a > 0 || std::is_unsigned_v<T> ? a : static_cast<T>(-x);
    case Op::divide:
    case Op::remainder:
    case Op::floor_div:
    case Op::floor_mod: return divide(op, a, b);
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::bit_not: return ~a;
    case Op::shift_left: return y < width ? static_cast<T>(x << y) : 0;
    case Op::shift_right: return y < width ? a >> y : a >> (width - 1) >> 1;
    case Op::popcount: return static_cast<T>(std::popcount(x));
    case Op::leading_zeros: return static_cast<T>(std::countl_zero(x));
    case Op::dot4: return static_cast<T>(dot4(x, y));
    case Op::logical_and: return a != 0 && b != 0;
    case Op::logical_or: return a != 0 || b != 0;
    case Op::logical_not: return a == 0;
    default: internal_error("this operation takes no integers");
  }
}

template <class T>
Bits on_integers(Op op, Bits a, Bits b) {
  if (is_comparison(op)) return compare(op, static_cast<T>(a), static_cast<T>(b));
  return static_cast<Bits>(integer_result(op, static_cast<T>(a), static_cast<T>(b)));
}

template <class T>
T extreme(Op op, T a, T b) {
  if (std::isnan(a) || std::isnan(b)) {
    const bool keeps_nan = op == Op::min_nan || op == Op::max_nan;
    return std::isnan(a) == keeps_nan ? a : b;
  }
  const bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == (op == Op::min || op == Op::min_nan) ? a : b;
}

/// The hardware's f32 exponential has no subnormal results.
template <class T>
T flushed(T value) {
  return std::is_same_v<T, float> && std::fpclassify(value) == FP_SUBNORMAL ? 0 : value;
}

/// As many as an H100's tanh.approx gets right.
template <class T>
T to_16_bits(T value) {
  int exponent = 0;
  const T significand = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(significand, 16)), exponent - 16);
}

template <class T>
T float_result(Op op, T a, T b) {
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::negate: return -a;
    case Op::abs: return std::abs(a);
    case Op::min:
    case Op::max:
    case Op::min_nan:
    case Op::max_nan: return extreme(op, a, b);
    case Op::exp: return std::exp(a);
    case Op::exp2: return flushed(std::exp2(a));
    case Op::fast_exp: return std::is_same_v<T, float> ? flushed(std::exp2(a * std::numbers::log2e_v<T>)) : std::exp(a);
    case Op::log: return std::log(a);
    case Op::log2: return std::log2(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::rsqrt: return static_cast<T>(1 / std::sqrt(static_cast<double>(a)));
    case Op::tanh: return std::tanh(a);
    case Op::fast_tanh: return std::is_same_v<T, float> ? to_16_bits(std::tanh(a)) : std::tanh(a);
    case Op::log1p: return std::log1p(a);
    case Op::expm1: return std::expm1(a);
    case Op::pow: return std::pow(a, b);
    case Op::erf: return std::erf(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::floor: return std::floor(a);
    case Op::round: return std::nearbyint(a);
    default: internal_error("this operation takes no floats");
  }
}

float as_f32(Bits bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
double as_f64(Bits bits) { return std::bit_cast<double>(bits); }

/// A GPU's f32 arithmetic has one NaN, which is positive. That of x86 is negative, and would sort at the other end.
Bits result_bits(float value) { return std::isnan(value) ? 0x7fffffff : std::bit_cast<std::uint32_t>(value); }
Bits result_bits(double value) { return std::bit_cast<Bits>(value); }

template <class T>
Bits on_floats(Op op, T a, T b) {
  return is_comparison(op) ? compare(op, a, b) : result_bits(float_result(op, a, b));
}

}  // namespace

Bits evaluate(Op op, DType result, DType operand, Bits a, Bits b) {
  if (op == Op::cast) return convert(a, operand, result);
  if (op == Op::reinterpret) return from_low_bits(a, result);
  if (op == Op::exchange) return b;
  switch (operand) {
    case DType::f32: return on_floats(op, as_f32(a), as_f32(b));
    case DType::f64: return on_floats(op, as_f64(a), as_f64(b));
    case DType::boolean:
    case DType::i32: return on_integers<std::int32_t>(op, a, b);
    case DType::u32: return on_integers<std::uint32_t>(op, a, b);
    case DType::i64: return on_integers<std::int64_t>(op, a, b);
    case DType::u64: return on_integers<std::uint64_t>(op, a, b);
    default: internal_error("arithmetic on a type narrower than 32 bits");
  }
}

Bits evaluate_fma(DType dtype, Bits a, Bits b, Bits c) {
  return dtype == DType::f32 ? result_bits(std::fma(as_f32(a), as_f32(b), as_f32(c)))
                             : result_bits(std::fma(as_f64(a), as_f64(b), as_f64(c)));
}

}  // namespace tilejit::ir
