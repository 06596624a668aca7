#include "compiler/ir/sum.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "base/math.hpp"

namespace tilejit::ir {
namespace {

using std::int64_t;
constexpr Interval any_i32;

Sum atom(const Expr& expr) { return {{{expr, 1}}, 0}; }
Sum scaled(const Sum& sum, int64_t factor) { return add_scaled({}, sum, factor); }
bool is_power_of_two(int64_t value) { return value > 0 && std::has_single_bit(static_cast<std::uint64_t>(value)); }
Interval unsimplified_range(const Expr& expr) { return range_of(to_sum(expr)); }

struct Division {
  Expr dividend;
  int64_t divisor;
};

/// Recognises the forms that `make_division` builds.
std::optional<Division> as_division(const Expr& expr, bool is_remainder) {
  const auto constant = expr->operands.size() == 2 ? as_integer(expr->operands[1]) : std::nullopt;
  if (!constant || *constant <= 0) return std::nullopt;
  const Expr& dividend = expr->operands[0];
  if (expr->op == (is_remainder ? Op::floor_mod : Op::floor_div)) return Division{dividend, *constant};
  if (expr->op == (is_remainder ? Op::remainder : Op::divide) && unsimplified_range(dividend).min >= 0) {
    return Division{dividend, *constant};
  }
  if (is_remainder && expr->op == Op::bit_and && is_power_of_two(*constant + 1))
    return Division{dividend, *constant + 1};
  if (!is_remainder && expr->op == Op::shift_right && *constant < 31)
    return Division{dividend, int64_t{1} << *constant};
  return std::nullopt;
}

/// The cheapest form on the GPU.
Sum make_division(const Sum& sum, int64_t divisor, bool is_remainder) {
  Op op = is_remainder ? Op::floor_mod : Op::floor_div;
  int64_t operand = divisor;
  if (is_power_of_two(divisor)) {
    op = is_remainder ? Op::bit_and : Op::shift_right;
    operand = is_remainder ? divisor - 1 : std::countr_zero(static_cast<std::uint64_t>(divisor));
  } else if (range_of(sum).min >= 0) {
    op = is_remainder ? Op::remainder : Op::divide;
  }
  return atom(ir::apply(op, {to_expr(sum), integer(operand)}));
}

/// sum = high * base + low, where `high` takes every term that `base` divides.
struct Split {
  Sum high;
  Sum low;
};

Split split(const Sum& sum, int64_t base) {
  Split parts;
  for (const Term& term : sum.terms) {
    if (term.factor % base == 0) {
      parts.high.terms.push_back({term.atom, term.factor / base});
    } else {
      parts.low.terms.push_back(term);
    }
  }
  parts.low.constant = sum.constant;
  parts.high.constant = floor_div(parts.low.terms.empty() ? sum.constant : range_of(parts.low).min, base);
  if (range_of(parts.low).max - parts.high.constant * base >= base) parts.high.constant = floor_div(sum.constant, base);
  parts.low.constant -= parts.high.constant * base;
  return parts;
}

/// `split`, unless `low` might overflow where the sum doesn't: (x - 1) / 64 is not (x + 63) / 64 - 1 for every x.
Split split_without_overflow(const Sum& sum, int64_t base) {
  const Split parts = split(sum, base);
  const Interval low = range_of(parts.low);
  const bool fits = low.min >= any_i32.min && low.max <= any_i32.max;
  return fits || (low.min >= 0 && range_of(parts.high).min >= 0) ? parts : Split{{}, sum};
}

bool is_digit(const Sum& sum, int64_t base) {
  const Interval range = range_of(sum);
  return range.min >= 0 && range.max < base;
}

/// The largest proper factor of `divisor` below which the sum never carries, or 1.
int64_t carry_free_base(const Sum& sum, int64_t divisor) {
  int64_t best = 1;
  for (const Term& term : sum.terms) {
    const int64_t base = std::gcd(term.factor, divisor);
    if (base > best && base < divisor && is_digit(split(sum, base).low, base)) best = base;
  }
  return best;
}

Interval range_of_binary(Op op, Interval a, Interval b) {
  const bool non_negative = a.min >= 0 && b.min >= 0;
  switch (op) {
    case Op::multiply: {
      const auto [low, high] = std::minmax({a.min * b.min, a.min * b.max, a.max * b.min, a.max * b.max});
      return {low, high};
    }
    case Op::min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Op::max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case Op::divide:
    case Op::floor_div: return non_negative ? Interval{0, a.max} : any_i32;
    case Op::remainder:
    case Op::floor_mod: return non_negative ? Interval{0, std::min(a.max, b.max)} : any_i32;
    case Op::bit_and: return b.min >= 0 ? Interval{0, b.max} : any_i32;
    case Op::bit_or:
    case Op::bit_xor: {
      const int width = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(a.max | b.max)));
      return non_negative ? Interval{0, (int64_t{1} << width) - 1} : any_i32;
    }
    default: return any_i32;
  }
}

Interval clamp_to_i32(Interval range) {
  return {std::clamp(range.min, any_i32.min, any_i32.max), std::clamp(range.max, any_i32.min, any_i32.max)};
}

Interval range_of_atom(const Expr& expr) {
  const auto operand = [&](int index) { return clamp_to_i32(unsimplified_range(expr->operands[index])); };
  if (expr->op == Op::variable) return expr->var->range;
  if (expr->op == Op::warp_uniform) return operand(0);
  if (expr->op == Op::select) {
    const Interval a = operand(1), b = operand(2);
    return {std::min(a.min, b.min), std::max(a.max, b.max)};
  }
  if (expr->op == Op::load || expr->op == Op::call || expr->operands.size() != 2) return any_i32;
  const Interval a = operand(0), b = operand(1);
  if (b.min == b.max && b.min > 0) {
    if (expr->op == Op::shift_right && b.min < 32) return {a.min >> b.min, a.max >> b.min};
    if (expr->op == Op::divide) return {a.min / b.min, a.max / b.min};
    if (expr->op == Op::floor_div) return {floor_div(a.min, b.min), floor_div(a.max, b.min)};
    if (expr->op == Op::remainder) return {a.min >= 0 ? 0 : 1 - b.min, b.min - 1};
    if (expr->op == Op::floor_mod) return {0, b.min - 1};
  }
  return clamp_to_i32(range_of_binary(expr->op, a, b));
}

int64_t known_divisor_of_atom(const Expr& expr) {
  const auto operand = [&](int index) { return known_divisor(to_sum(expr->operands[index])); };
  switch (expr->op) {
    case Op::variable: return expr->var->multiple;
    case Op::multiply: return std::gcd(operand(0), int64_t{1} << 12) * std::gcd(operand(1), int64_t{1} << 12);
    case Op::min:
    case Op::max: return std::gcd(operand(0), operand(1));
    case Op::select: return std::gcd(operand(1), operand(2));
    case Op::remainder:
    case Op::floor_mod: return std::gcd(std::gcd(operand(0), operand(1)), int64_t{1} << 12);
    case Op::bit_and: {
      const std::optional<Division> low_bits = as_division(expr, true);
      return low_bits ? std::gcd(operand(0), low_bits->divisor) : 1;
    }
    case Op::divide:
    case Op::floor_div:
    case Op::shift_right: {
      const int64_t number = as_integer(expr->operands[1]).value_or(0);
      const int64_t divisor = expr->op != Op::shift_right ? number : number > 0 && number < 31 ? 1 << number : 0;
      const int64_t dividend = divisor > 0 ? operand(0) : 0;
      return dividend > 0 && dividend % divisor == 0 ? dividend / divisor : 1;
    }
    default: return 1;
  }
}

/// sum = coarse + fine, where a factor of the divisor divides `coarse` because of what its variables are multiples of.
struct Grain {
  Sum coarse;
  Sum fine;
  bool is_whole;  ///< The divisor itself does. Otherwise `fine` is below that factor.
};

std::optional<Grain> split_by_grain(const Sum& sum, int64_t divisor) {
  for (const Term& anchor : sum.terms) {
    const int64_t own = known_divisor_of_atom(anchor.atom), base = std::gcd(own * anchor.factor, divisor);
    if (own == 1 || base == 1) continue;
    const int64_t rounded = floor_div(sum.constant, base) * base;
    Grain grain{{{}, rounded}, {{}, sum.constant - rounded}, base == divisor};
    for (const Term& term : sum.terms)
      (term.factor * known_divisor_of_atom(term.atom) % base == 0 ? grain.coarse : grain.fine).terms.push_back(term);
    const Interval coarse = range_of(grain.coarse), fine = range_of(grain.fine);
    const bool fits = std::min(coarse.min, fine.min) >= any_i32.min && std::max(coarse.max, fine.max) <= any_i32.max;
    if (fine.max > 0 && (is_digit(grain.fine, base) || (grain.is_whole && fits))) return grain;
  }
  return std::nullopt;
}

bool fits_i32(int64_t value) { return value > any_i32.min && value <= any_i32.max; }

}  // namespace

Sum add_scaled(Sum a, const Sum& b, int64_t factor) {
  a.constant += b.constant * factor;
  for (const Term& term : b.terms) {
    const auto like = std::ranges::find_if(a.terms, [&](const Term& other) { return same(other.atom, term.atom); });
    if (like == a.terms.end()) {
      a.terms.push_back({term.atom, term.factor * factor});
    } else {
      like->factor += term.factor * factor;
    }
  }
  std::erase_if(a.terms, [](const Term& term) { return term.factor == 0; });
  return a;
}

Sum to_sum(const Expr& expr) {
  if (const auto value = as_integer(expr)) return {{}, *value};
  const auto& operands = expr->operands;
  Sum sum;
  if (expr->op == Op::add || expr->op == Op::subtract) {
    sum = add_scaled(to_sum(operands[0]), to_sum(operands[1]), expr->op == Op::add ? 1 : -1);
  } else if (expr->op == Op::negate) {
    sum = scaled(to_sum(operands[0]), -1);
  } else if (expr->op == Op::multiply && operands[1]->op == Op::constant) {
    sum = scaled(to_sum(operands[0]), static_cast<int64_t>(operands[1]->bits));
  } else if (expr->op == Op::multiply && operands[0]->op == Op::constant) {
    sum = scaled(to_sum(operands[1]), static_cast<int64_t>(operands[0]->bits));
  } else {
    return atom(expr);
  }
  const bool fits = std::ranges::all_of(sum.terms, fits_i32, &Term::factor) && fits_i32(sum.constant);
  return fits ? sum : atom(expr);
}

Expr to_expr(const Sum& sum) {
  Expr result;
  const auto append = [&](const Expr& magnitude, bool negative) {
    if (result) {
      result = ir::apply(negative ? Op::subtract : Op::add, {result, magnitude});
    } else {
      result = negative ? ir::apply(Op::negate, {magnitude}) : magnitude;
    }
  };
  for (const auto& [term, factor] : sum.terms) {
    append(std::abs(factor) == 1 ? term : ir::apply(Op::multiply, {term, integer(std::abs(factor))}), factor < 0);
  }
  if (sum.constant != 0 || !result) append(integer(std::abs(sum.constant)), sum.constant < 0);
  return result;
}

Interval range_of(const Sum& sum) {
  constexpr int64_t limit = int64_t{1} << 50;  // far outside i32, and far from overflowing when terms add up
  Interval total{sum.constant, sum.constant};
  for (const auto& [term, factor] : sum.terms) {
    const Interval range = range_of_atom(term);
    const auto [low, high] = std::minmax({range.min * factor, range.max * factor});
    if (low < -limit || high > limit) return {-limit, limit};
    total = {total.min + low, total.max + high};
  }
  return total;
}

int64_t known_divisor(const Sum& sum) {
  int64_t divisor = sum.constant;
  for (const auto& [term, factor] : sum.terms) divisor = std::gcd(divisor, factor * known_divisor_of_atom(term));
  return std::abs(divisor);
}

Sum quotient(const Sum& sum, int64_t divisor) {
  const auto [high, low] = split_without_overflow(sum, divisor);
  if (is_digit(low, divisor)) return high;
  if (const int64_t base = carry_free_base(low, divisor); base > 1) {
    return add_scaled(high, quotient(split(low, base).high, divisor / base), 1);
  }
  if (const auto grain = split_by_grain(low, divisor))
    return add_scaled(add_scaled(high, quotient(grain->coarse, divisor), 1), quotient(grain->fine, divisor), 1);
  if (low.terms.size() == 1 && low.terms[0].factor == 1 && low.constant == 0) {
    const Expr& only = low.terms[0].atom;
    if (const auto inner = as_division(only, false); inner && fits_i32(inner->divisor * divisor)) {
      return add_scaled(high, quotient(to_sum(inner->dividend), inner->divisor * divisor), 1);
    }
    if (const auto inner = as_division(only, true); inner && inner->divisor % divisor == 0) {
      return add_scaled(high, remainder(quotient(to_sum(inner->dividend), divisor), inner->divisor / divisor), 1);
    }
  }
  return add_scaled(high, make_division(low, divisor, false), 1);
}

Sum remainder(const Sum& sum, int64_t divisor) {
  // Wrapping leaves the low bits right.
  Sum low = (is_power_of_two(divisor) ? split(sum, divisor) : split_without_overflow(sum, divisor)).low;
  if (is_digit(low, divisor)) return low;
  if (const int64_t base = carry_free_base(low, divisor); base > 1) {
    const Split parts = split(low, base);
    return add_scaled(parts.low, remainder(parts.high, divisor / base), base);
  }
  if (const auto grain = split_by_grain(low, divisor))
    return grain->is_whole ? remainder(grain->fine, divisor)
                           : add_scaled(remainder(grain->coarse, divisor), grain->fine, 1);
  if (low.terms.size() == 1 && low.terms[0].factor == 1 && low.constant == 0) {
    if (const auto inner = as_division(low.terms[0].atom, true); inner && inner->divisor % divisor == 0) {
      return remainder(to_sum(inner->dividend), divisor);
    }
  }
  return make_division(low, divisor, true);
}

}  // namespace tilejit::ir
