#include "compiler/lower/pairs.hpp"

#include <cmath>
#include <limits>

#include "compiler/ir/arithmetic.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
bool has_pair_form(const Expr& wide) {
  return wide->dtype == DType::f32 && (wide->op == Op::add || wide->op == Op::subtract || wide->op == Op::multiply);
}

Expr in_pairs(Op op, const Expr& left, const Expr& right) {
  return cast(left->dtype, ir::apply(op, {cast(DType::f32, left), cast(DType::f32, right)}));
}

Expr number(double value, DType dtype) { return constant(dtype, from_double(value, dtype)); }
Expr with_bits(DType dtype, const Expr& bits) { return reinterpret(dtype, cast(DType::u16, bits)); }
Expr masked(const Expr& bits, int mask) { return ir::apply(Op::bit_and, {bits, integer(mask)}); }

/// An i32 and what it stays within.
struct SmallInteger {
  Expr value;
  Interval range;
};

/// Also for an f32 that is made from such integers exactly.
std::optional<SmallInteger> as_small_integer(const Expr& expr) {
  constexpr std::int64_t limit = 1 << 12;
  const std::vector<Expr>& operands = expr->operands;
  if (is_integer(expr->dtype) && bits_of(expr->dtype) <= 8) {
    const std::int64_t count = std::int64_t{1} << bits_of(expr->dtype),
                       least = is_signed_integer(expr->dtype) ? -count / 2 : 0;
    return SmallInteger{cast(DType::i32, expr), {least, least + count - 1}};
  }
  const bool is_signed = expr->dtype == DType::i32 || expr->dtype == DType::f32;
  if (expr->op == Op::constant) {
    const double value = to_double(expr->bits, expr->dtype);
    if (!(std::abs(value) < limit) || value != std::trunc(value) || (value == 0 && std::signbit(value)))
      return std::nullopt;
    return SmallInteger{cast(DType::i32, expr), {static_cast<int>(value), static_cast<int>(value)}};
  }
  if (expr->op == Op::bit_and && as_integer(operands[1]).value_or(-1) >= 0 && as_integer(operands[1]) < limit)
    return SmallInteger{cast(DType::i32, expr), {0, as_integer(operands[1]).value()}};
  if (expr->op == Op::cast && is_signed) return as_small_integer(operands[0]);
  if ((expr->op == Op::add || expr->op == Op::subtract) && is_signed) {
    const auto a = as_small_integer(operands[0]), b = a ? as_small_integer(operands[1]) : std::nullopt;
    if (!b) return std::nullopt;
    const Interval term = expr->op == Op::add ? b->range : Interval{-b->range.max, -b->range.min};
    return SmallInteger{ir::apply(expr->op, {a->value, b->value}), {a->range.min + term.min, a->range.max + term.max}};
  }
  if (expr->op == Op::variable && expr->dtype == DType::i32) return SmallInteger{expr, expr->var->range};
  return std::nullopt;
}

/// How far an integer is above the least of its range. For a signed packed one that is a flip of its sign bit.
Expr offset_in_range(const SmallInteger& small) {
  const Expr& value = small.value;
  const int least = static_cast<int>(small.range.min);
  const Expr narrow = value->op == Op::cast ? value->operands[0] : value;
  if (narrow->op == Op::cast && is_packed(narrow->dtype) && is_integer(narrow->operands[0]->dtype))
    return masked(cast(DType::i32, narrow->operands[0]), (1 << bits_of(narrow->dtype)) - 1) ^ integer(-least);
  return simplify(value - least);
}

/// In the significand of this number, an integer counts in ones: 1024, or 128 for bf16.
std::int64_t base_of(DType dtype) { return std::int64_t{1} << detail::row_of(dtype).mantissa_bits; }

Expr above_base(const Expr& offset, DType dtype) {
  const auto pattern = static_cast<std::int64_t>(from_double(static_cast<double>(base_of(dtype)), dtype));
  return with_bits(dtype, ir::apply(Op::bit_or, {offset, integer(pattern)}));
}

/// Null if it doesn't fit.
Expr decode_integer(const SmallInteger& small, DType dtype) {
  const std::int64_t base = base_of(dtype);
  const auto [least, most] = small.range;
  // The sign bit falls on the lowest bit of the exponent, where it adds `base`.
  if (dtype == DType::bf16 && least == -base && most == base - 1) {
    const Expr bits = cast(DType::i32, cast(DType::u8, small.value));
    return in_pairs(Op::subtract, above_base(masked(bits, 0x7f), dtype), above_base(masked(bits, 0x80), dtype));
  }
  if (most - least >= base || least < -base || most > 2 * base) return nullptr;
  return in_pairs(Op::add, above_base(offset_in_range(small), dtype), number(static_cast<double>(least - base), dtype));
}

/// For a code less a zero point that isn't constant: the two bases cancel.
Expr decode_difference(const Expr& value, DType dtype) {
  if (value->op != Op::subtract || value->operands[1]->op == Op::constant) return nullptr;
  const auto code = as_small_integer(value->operands[0]), zero = as_small_integer(value->operands[1]);
  const auto fits = [&](const SmallInteger& small) {
    return small.range.min == code->range.min && small.range.max - small.range.min < base_of(dtype);
  };
  if (!code || !zero || !fits(*code) || !fits(*zero)) return nullptr;
  return in_pairs(Op::subtract, above_base(offset_in_range(*code), dtype), above_base(offset_in_range(*zero), dtype));
}

/// Its exponent and fraction go to the low end of the wider exponent, and a product makes up for the bias.
Expr decode_e2m1(const Expr& value, DType dtype) {
  const detail::DTypeRow& row = detail::row_of(dtype);
  const Expr code = cast(DType::i32, reinterpret(DType::u4, value));
  const int shift = row.mantissa_bits - 1, to_sign = 12;
  const Expr bits = shift + 4 <= to_sign ? masked(code * ((1 << shift) + (1 << to_sign)), 7 << shift | 8 << to_sign)
                                         : masked(code, 7) * (1 << shift) + masked(code, 8) * (1 << to_sign);
  return in_pairs(Op::multiply, with_bits(dtype, bits),
                  number(std::ldexp(1, (1 << (row.exponent_bits - 1)) - 2), dtype));
}

/// The value as a 16-bit float, if that is exact; else null.
Expr exactly_as(DType dtype, const Expr& value) {
  if (value->dtype == dtype) return with_pair_operations(value);
  if (value->op == Op::constant) {
    const Expr rounded = cast(dtype, value);
    return same(cast(value->dtype, rounded), value) ? rounded : nullptr;
  }
  if (const auto small = as_small_integer(value)) {
    if (Expr decoded = decode_difference(small->value, dtype)) return decoded;
    if (Expr decoded = decode_integer(*small, dtype)) return decoded;
  }
  if (value->op == Op::cast && value->dtype == DType::f32) return exactly_as(dtype, value->operands[0]);
  if (value->dtype == DType::e2m1) return decode_e2m1(value, dtype);
  if (value->dtype == DType::e5m2 && dtype == DType::f16)
    return with_bits(dtype, cast(DType::i32, reinterpret(DType::u8, value)) * 256);
  return holds_all_values(dtype, value->dtype) ? cast(dtype, value) : nullptr;
}

/// An f16 scale is the sum of two bf16s, of 8 bits and of 3. A code of up to 5 bits times the second is exact in bf16,
/// so a multiply-add rounds the whole product once.
std::optional<PairOperation> with_split_scale(const Expr& code, const Expr& scale) {
  constexpr int largest_code = 32;
  const auto small = as_small_integer(code);
  if (!small || small->range.min < -largest_code || small->range.max > largest_code || scale->op != Op::cast ||
      scale->operands[0]->dtype != DType::f16)
    return std::nullopt;
  const Expr decoded = exactly_as(DType::bf16, code);
  if (!decoded) return std::nullopt;
  const auto part_of = [](const Expr& wide, int mask) { return masked(reinterpret(DType::i32, wide), mask); };
  const auto narrowed = [](const Expr& bits) {
    return with_bits(DType::bf16, ir::apply(Op::shift_right, {bits, integer(16)}));
  };
  const Expr high = part_of(scale, -(1 << 16));
  // The maximum drops the NaN of an infinite scale, and the sign keeps that of a zero product.
  const Expr rest = ir::apply(Op::abs, {ir::apply(Op::subtract, {scale, reinterpret(DType::f32, high)})});
  const Expr low = ir::apply(Op::bit_or, {reinterpret(DType::i32, ir::apply(Op::max, {rest, number(0, DType::f32)})),
                                          part_of(scale, std::numeric_limits<int>::min())});
  return PairOperation{Op::fma, decoded, narrowed(high), in_pairs(Op::multiply, decoded, narrowed(low))};
}

}  // namespace

std::optional<PairOperation> as_pair_operation(const Expr& value) {
  if (value->op != Op::cast || !is_half(value->dtype) || !has_pair_form(value->operands[0])) return std::nullopt;
  const auto narrow = [&](const Expr& wide) -> Expr {
    const Expr rounded = wide->op == Op::cast ? wide->operands[0] : cast(value->dtype, wide);
    return rounded->dtype == value->dtype && same(cast(DType::f32, rounded), wide) &&
                   (wide->op == Op::cast || wide->op == Op::constant)
               ? rounded
               : nullptr;
  };
  const Expr& wide = value->operands[0];
  PairOperation operation{wide->op, narrow(wide->operands[0]), narrow(wide->operands[1])};
  if (operation.left && operation.right) return operation;
  if (value->dtype != DType::bf16 || wide->op != Op::multiply) return std::nullopt;
  const std::optional<PairOperation> split = with_split_scale(wide->operands[0], wide->operands[1]);
  return split ? split : with_split_scale(wide->operands[1], wide->operands[0]);
}

Expr with_pair_operations(const Expr& value) {
  if (value->op != Op::cast || !is_half(value->dtype)) return value;
  const Expr& wide = value->operands[0];
  if (Expr exact = exactly_as(value->dtype, wide)) return exact;
  if (!has_pair_form(wide)) return value;
  const Expr left = exactly_as(value->dtype, wide->operands[0]), right = exactly_as(value->dtype, wide->operands[1]);
  return left && right ? in_pairs(wide->op, left, right) : value;
}

}  // namespace tilejit::lower
