#include <algorithm>

#include "compiler/analysis/loops.hpp"
#include "compiler/ir/expr_map.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// Appends to `out` the loop, after the values that it no longer computes.
void hoist_from(const Stmt& stmt, const BufferSet& changing, Block& out) {
  std::vector<Var> bound = vars_bound_in({stmt});
  const auto varies = [&](const Expr& node) {
    if (node->op == Op::load) return may_change(node->buffer, changing);
    return node->op == Op::call || std::ranges::count(bound, node->var) > 0;
  };
  ExprMap<Var> names;
  const std::function<Expr(const Expr&)> hoisted = [&](const Expr& node) {
    if (!may_divide_by_zero(node)) return node;
    // Sums and products stay, for the simplifier to see.
    const bool is_sum = node->op >= Op::add && node->op <= Op::negate;
    if (is_integer(node->dtype) && !is_sum && !any_node(node, varies)) {
      Var& name = names[node];
      if (!name) out.emplace_back(Let{name = make_var_for("quotient", node), node}, stmt.where());
      return ref(name);
    }
    std::vector<Expr> operands = node->operands;
    std::transform(operands.begin(), is_lazy(node->op) ? operands.begin() + 1 : operands.end(), operands.begin(),
                   hoisted);
    return with_operands(node, std::move(operands));
  };
  Parallel loop = *stmt.as<Parallel>();
  for (std::size_t at = 0; at < loop.body.size();) {
    const Let* const let = loop.body[at].as<Let>();
    if (let && may_divide_by_zero(let->value) && !any_node(let->value, varies)) {
      std::erase(bound, let->var);
      out.push_back(loop.body[at]);
      loop.body.erase(loop.body.begin() + static_cast<std::ptrdiff_t>(at));
    } else {
      loop.body[at] = map_exprs(loop.body[at], hoisted);
      ++at;
    }
  }
  // What has been computed anyway also serves under a guard.
  const auto named = [&](const Expr& node) { return names.contains(node) ? ref(names.at(node)) : node; };
  if (!names.empty()) loop.body = map_all_exprs(loop.body, [&](const Expr& expr) { return rewrite(expr, named); });
  out.emplace_back(std::move(loop), stmt.where());
}

}  // namespace

Schedule hoist_divisions(Schedule schedule) {
  const BufferSet changing = changing_buffers(schedule);
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    stmt.as<Parallel>() ? hoist_from(stmt, changing, out) : out.push_back(stmt);
  });
  return schedule;
}

}  // namespace tilejit::passes
