#include "compiler/ir/fusion.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::ir {
namespace {

bool is_one(const Expr& expr) { return expr->op == Op::constant && to_double(expr->bits, expr->dtype) == 1; }

/// Whether the node's operands are still the exponent where it is: it doesn't shift them by another value.
bool keeps_exponent(const Expr& expr) {
  const auto is_constant = [](const Expr& operand) { return operand->op == Op::constant; };
  if (expr->op == Op::add || expr->op == Op::subtract) return std::ranges::any_of(expr->operands, is_constant);
  return expr->op == Op::multiply || expr->op == Op::divide || expr->op == Op::cast || expr->op == Op::select ||
         expr->op == Op::negate || expr->op == Op::min || expr->op == Op::max;
}

void add_stored_exponents(const Expr& expr, bool is_exponent, BufferSet& buffers) {
  if (is_exponent && expr->op == Op::load) buffers.insert(expr->buffer);
  for (const Expr& operand : expr->operands)
    add_stored_exponents(operand, is_exponential(expr->op) || (is_exponent && keeps_exponent(expr)), buffers);
}

/// `is_exponent`: the value reaches an exponential unshifted.
Expr fused(const Expr& expr, bool is_exponent) {
  std::vector<Expr> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands)
    operands.push_back(fused(operand, is_exponential(expr->op) || (is_exponent && keeps_exponent(expr))));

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

Block fused(const Block& block, const BufferSet& exponents) {
  Block out;
  for (const Stmt& stmt : block) {
    const bool is_exponent = stmt.as<Store>() != nullptr && exponents.contains(stmt.as<Store>()->buffer);
    out.push_back(map_blocks(map_exprs(stmt, [&](const Expr& expr) { return fused(expr, is_exponent); }),
                             [&](const Block& inner) { return fused(inner, exponents); }));
  }
  return out;
}

}  // namespace

Block fuse_multiply_adds(const Block& block) {
  BufferSet exponents;
  for_each_stmt(block, [&](const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& expr) { add_stored_exponents(expr, false, exponents); });
  });
  return fused(block, exponents);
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
