// The index simplifier. It rewrites i32 arithmetic as sums of multiples, and uses what variables are known to stay
// within to remove divisions and decide comparisons. Like C++, it assumes that i32 arithmetic doesn't overflow.
#pragma once
#include "compiler/ir/expr.hpp"

namespace tilejit::ir {

///   (32 * warp + lane) / 4 % 8, with lane in [0, 32)   ->   lane >> 2
Expr simplify(const Expr& expr);

/// What an i32 expression stays within.
Interval range_of(const Expr& expr);

/// Whether an i32 expression is provably a multiple of `divisor`.
bool is_multiple(const Expr& expr, int divisor);

/// Whether the expression holds an i32 sum or product that isn't known to fit.
bool may_overflow(const Expr& expr);

/// Whether the expression holds an integer division whose divisor isn't known to differ from 0.
bool may_divide_by_zero(const Expr& expr);

/// A variable that keeps what is known about `value`.
Var make_var_for(std::string name, const Expr& value);

}  // namespace tilejit::ir
