#include "compiler/thread/expose_constants.hpp"

#include <unordered_set>
#include <utility>

#include "compiler/ir/sum.hpp"
#include "compiler/thread/operands.hpp"
#include "compiler/thread/ranges.hpp"

namespace tilejit::thread {
namespace {

class ConstantExposer {
 public:
  void visit(Block& block) {
    for (Stmt& stmt : block) {
      if (const auto* let = std::get_if<Let>(&stmt.node)) note(let->var, becomes_constant(let->value));
      if (const auto* loop = std::get_if<For>(&stmt.node)) note(loop->var, loop->unroll == Unroll::fully);
      if (std::holds_alternative<Check>(stmt.node)) continue;  // it must not rely on what it checks
      for_each_operand(stmt.node, [this](auto& operand) { visit(operand); });
    }
  }

 private:
  void visit(Expr& expr) const {
    if (!expr) return;
    expr = ir::rewrite(expr, [&](const Expr& node) {
      const Expr sure = sure_steps(node);
      return sure ? ir::apply(ir::Op::logical_or, {sure, node}) : node;
    });
  }

  void visit(std::vector<Expr>& exprs) const {
    for (Expr& expr : exprs) visit(expr);
  }

  void visit(Registers& registers) const { visit(registers.index); }

  void visit(Address& address) const {
    const Expr whole = std::exchange(address.offset, nullptr);
    add_terms(whole, address);
    if (!address.offset) address.offset = ir::integer(0, whole->dtype);
    visit(address.offset);
  }

  void note(const Var& var, bool is_constant) {
    if (is_constant) {
      constants_.insert(var);
    } else {
      constants_.erase(var);
    }
  }

  bool becomes_constant(const Expr& expr) const {
    return !ir::any_node(
        expr, [&](const Expr& node) { return node->buffer || (node->var && !constants_.contains(node->var)); });
  }

  void add_terms(const Expr& expr, Address& address) const {
    if (expr->op == ir::Op::add) {
      for (const Expr& operand : expr->operands) add_terms(operand, address);
      return;
    }
    Expr& part = becomes_constant(expr) && values_of(expr).min >= 0 ? address.step : address.offset;
    part = part ? ir::apply(ir::Op::add, {part, expr}) : expr;
  }

  /// A condition on the unrolled loops alone that implies this comparison, or null.
  Expr sure_steps(const Expr& comparison) const {
    if (comparison->op != ir::Op::less && comparison->op != ir::Op::less_equal) return nullptr;
    const Expr &left = comparison->operands[0], &right = comparison->operands[1];
    if (left->dtype != DType::i32 || !is_bounded(left) || !is_bounded(right)) return nullptr;
    const ir::Sum excess = ir::add_scaled(ir::to_sum(left), ir::to_sum(right), -1);
    ir::Sum step, varying{.constant = excess.constant + (comparison->op == ir::Op::less ? 1 : 0)};
    for (const ir::Term& term : excess.terms) (becomes_constant(term.atom) ? step : varying).terms.push_back(term);
    if (step.terms.empty() || varying.terms.empty()) return nullptr;

    const std::int64_t limit = -ir::range_of(varying).max;
    const auto [least, most] = ir::range_of(step);
    if (limit < least || limit >= most || !is_bounded(ir::to_expr(step))) return nullptr;
    return ir::apply(ir::Op::less_equal, {ir::to_expr(step), ir::integer(limit)});
  }

  std::unordered_set<Var> constants_;
};

}  // namespace

Kernel expose_constants(Kernel kernel) {
  ConstantExposer().visit(kernel.body);
  return kernel;
}

}  // namespace tilejit::thread
