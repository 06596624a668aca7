// The simplifier's normal form.
#pragma once
#include <cstdint>
#include <vector>

#include "compiler/ir/expr.hpp"

namespace tilejit::ir {

struct Term {
  Expr atom;  ///< A simplified i32 expression that is no sum.
  std::int64_t factor;
};

struct Sum {
  std::vector<Term> terms;
  std::int64_t constant = 0;
};

/// a + b * factor.
Sum add_scaled(Sum a, const Sum& b, std::int64_t factor);

/// Reads the sum off an expression that is already simplified.
Sum to_sum(const Expr& expr);
Expr to_expr(const Sum& sum);

Interval range_of(const Sum& sum);

/// The largest number known to divide the sum; 0 for zero itself.
std::int64_t known_divisor(const Sum& sum);

/// Floor division and its remainder, for a positive divisor.
Sum quotient(const Sum& sum, std::int64_t divisor);
Sum remainder(const Sum& sum, std::int64_t divisor);

}  // namespace tilejit::ir
