#include "ir/fusion.hpp"

#include "ir/arithmetic.hpp"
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

Expr factor_exponent(const Expr& node) {
  if (!is_exponential(node->op) || node->operands[0]->op != Op::subtract) return node;
  const Expr &first = node->operands[0]->operands[0], &second = node->operands[0]->operands[1];
  if (first->op != Op::multiply || second->op != Op::multiply) return node;
  for (const int own : {1, 0}) {
    for (const int other : {1, 0}) {
      const Expr& scale = first->operands[own];
      if (!same(scale, second->operands[other])) continue;
      return with_operands(node, {(first->operands[1 - own] - second->operands[1 - other]) * scale});
    }
  }
  return node;
}

}  // namespace tilejit::ir
