#include "ir/fusion.hpp"

#include "ir/walk.hpp"

namespace tilejit::ir {
namespace {

bool is_one(const Expr& expr) { return expr->op == Op::constant && to_double(expr->bits, expr->dtype) == 1; }

/// `is_exponent`: the value reaches an exponential, scaled at most.
Expr fused(const Expr& expr, bool is_exponent) {
  const bool scales =
      expr->op == Op::multiply || expr->op == Op::divide || expr->op == Op::cast || expr->op == Op::select;
  std::vector<Expr> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands)
    operands.push_back(fused(operand, is_exponential(expr->op) || (is_exponent && scales)));

  if (is_float(expr->dtype) && (expr->op == Op::multiply || expr->op == Op::add)) {
    for (const int side : {1, 0}) {
      const Expr &own = operands[side], &other = operands[1 - side];
      if (expr->op == Op::multiply && is_one(own)) return other;
      if (expr->op == Op::add && own->op == Op::multiply && !is_exponent)
        return ir::apply(Op::fma, {own->operands[0], own->operands[1], other});
    }
  }
  return with_operands(expr, std::move(operands));
}

}  // namespace

Block fuse_multiply_adds(const Block& block) {
  return map_all_exprs(block, [](const Expr& expr) { return fused(expr, false); });
}

}  // namespace tilejit::ir
