#include "compiler/thread/ranges.hpp"

#include "compiler/ir/sum.hpp"

namespace tilejit::thread {
namespace {

/// The range that an integer would have if nothing wrapped. One that reaches an end of i32 may have been cut off there.
ir::Interval bounds_of(const ir::Expr& expr) {
  if (const auto value = ir::as_integer(expr)) return {*value, *value};
  return expr->dtype == DType::i32 ? ir::range_of(ir::to_sum(expr)) : ir::Interval{};
}

}  // namespace

bool is_bounded(const ir::Expr& expr) {
  const ir::Interval range = bounds_of(expr);
  return range.min > ir::Interval{}.min && range.max < ir::Interval{}.max;
}

ir::Interval values_of(const ir::Expr& expr) {
  return expr->op == ir::Op::variable || is_bounded(expr) ? bounds_of(expr) : ir::Interval{};
}

}  // namespace tilejit::thread
