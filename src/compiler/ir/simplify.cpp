#include "compiler/ir/simplify.hpp"

#include <algorithm>
#include <numeric>

#include "compiler/ir/sum.hpp"

namespace tilejit::ir {
namespace {

/// The range of b - a.
Interval gap(const Expr& a, const Expr& b) { return range_of(add_scaled(to_sum(b), to_sum(a), -1)); }

Expr decide(const Expr& comparison) {
  const auto [low, high] = gap(comparison->operands[0], comparison->operands[1]);
  switch (comparison->op) {
    case Op::less: return low > 0 || high <= 0 ? boolean(low > 0) : comparison;
    case Op::less_equal: return low >= 0 || high < 0 ? boolean(low >= 0) : comparison;
    default: {
      const bool always_equal = low == 0 && high == 0;
      return always_equal || low > 0 || high < 0 ? boolean(always_equal == (comparison->op == Op::equal)) : comparison;
    }
  }
}

Expr simplify_division(const Expr& expr) {
  const bool is_remainder = expr->op == Op::remainder || expr->op == Op::floor_mod;
  const Sum dividend = to_sum(expr->operands[0]);
  const bool non_negative = range_of(dividend).min >= 0;
  const std::int64_t divisor = as_integer(expr->operands[1]).value_or(0);
  if (divisor > 0 && (non_negative || expr->op == Op::floor_div || expr->op == Op::floor_mod)) {
    return to_expr(is_remainder ? remainder(dividend, divisor) : quotient(dividend, divisor));
  }
  if (non_negative && range_of(to_sum(expr->operands[1])).min >= 0) {
    return ir::apply(is_remainder ? Op::remainder : Op::divide, expr->operands);
  }
  return expr;
}

/// Simplifies a node whose operands are simplified.
Expr simplify_node(const Expr& expr) {
  if (expr->operands.empty() || expr->operands[0]->dtype != DType::i32) {
    const bool pinned =
        expr->op == Op::variable && expr->dtype == DType::i32 && expr->var->range.min == expr->var->range.max;
    return pinned ? integer(expr->var->range.min) : expr;
  }
  const Expr& first = expr->operands.front();
  const Expr& last = expr->operands.back();
  const std::int64_t constant = as_integer(last).value_or(-1);
  switch (expr->op) {
    case Op::add:
    case Op::subtract:
    case Op::negate:
    case Op::multiply: return to_expr(to_sum(expr));
    case Op::divide:
    case Op::remainder:
    case Op::floor_div:
    case Op::floor_mod: return simplify_division(expr);
    case Op::shift_right:
      return constant >= 0 && constant < 31 ? to_expr(quotient(to_sum(first), 1 << constant)) : expr;
    case Op::bit_and: {
      const bool is_mask = constant >= 0 && constant < (1 << 30) && (constant & (constant + 1)) == 0;
      return is_mask ? to_expr(remainder(to_sum(first), constant + 1)) : expr;
    }
    case Op::bit_xor:
      if (as_integer(first) == 0) return last;
      return constant == 0 ? first : expr;
    case Op::min:
    case Op::max: {
      const auto [low, high] = gap(first, last);
      if (low < 0 && high > 0) return expr;
      return (low >= 0) == (expr->op == Op::min) ? first : last;
    }
    case Op::equal:
    case Op::not_equal:
    case Op::less:
    case Op::less_equal: return decide(expr);
    default: return expr;
  }
}

}  // namespace

Expr simplify(const Expr& expr) { return rewrite(expr, simplify_node); }

Interval range_of(const Expr& expr) {
  const Interval range = range_of(to_sum(simplify(expr)));
  const Interval any;
  return {std::clamp(range.min, any.min, any.max), std::clamp(range.max, any.min, any.max)};
}

bool is_multiple(const Expr& expr, int divisor) { return known_divisor(to_sum(simplify(expr))) % divisor == 0; }

bool may_overflow(const Expr& expr) {
  return any_node(simplify(expr), [](const Expr& node) {
    if (node->dtype != DType::i32 || node->op < Op::add || node->op > Op::negate) return false;
    const Interval range = range_of(to_sum(node));
    return range.min <= Interval{}.min || range.max >= Interval{}.max;
  });
}

bool may_divide_by_zero(const Expr& expr) {
  return any_node(expr, [](const Expr& node) {
    if (!is_integer(node->dtype) || node->op < Op::divide || node->op > Op::floor_mod) return false;
    const Expr& divisor = node->operands[1];
    return as_integer(divisor).value_or(0) == 0 && (divisor->dtype != DType::i32 || range_of(divisor).min <= 0);
  });
}

Var make_var_for(std::string name, const Expr& value) {
  if (value->dtype != DType::i32) return make_var(std::move(name), value->dtype);
  const auto multiple = std::gcd(known_divisor(to_sum(simplify(value))), std::int64_t{1024});
  return make_var(std::move(name), DType::i32, range_of(value), static_cast<int>(multiple));
}

}  // namespace tilejit::ir
