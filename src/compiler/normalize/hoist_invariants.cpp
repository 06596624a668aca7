#include <set>

#include "compiler/ir/effects.hpp"
#include "compiler/ir/expr_map.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// What the enclosing blocks have computed already.
using Known = ExprMap<Var>;

/// Sums and products stay where they are, for the simplifier to see. Naming the rest keeps an expression that the user
/// named once from being spelled out at each use.
bool is_worth_a_name(const Expr& node) {
  constexpr int fewest_nodes = 5;
  const bool is_opaque = (node->op >= Op::divide && node->op <= Op::max) || node->op == Op::select;
  if (node->dtype != DType::i32 || !is_opaque) return false;
  int nodes = 0;
  for_each_node(node, [&](const Expr& /*part*/) { ++nodes; });
  return nodes >= fewest_nodes;
}

/// The value may now be computed where it wasn't wanted, so an operand that could overflow may be anything.
Var name_for(const Expr& node) {
  if (node->op == Op::load) return make_var(node->buffer->name + "_value", node->dtype);
  std::vector<Expr> operands = node->operands;
  for (Expr& operand : operands) {
    if (operand->dtype != DType::i32 || !may_overflow(operand)) continue;
    operand = ref(make_var("any", DType::i32, {}, make_var_for("", operand)->multiple));
  }
  if (node->op == Op::select) operands[0] = ref(make_var("either", DType::boolean));
  return make_var_for("n", with_operands(node, std::move(operands)));
}

Block hoist(const Block& block, const BufferSet& changing, Known& known) {
  Block out;
  std::vector<Expr> own;
  for (const Stmt& stmt : block) {
    const std::vector<Var> bound = vars_bound_in({stmt});
    const std::set<Var> bound_inside(bound.begin(), bound.end());
    const auto varies = [&](const Expr& node) { return node->op == Op::load || bound_inside.contains(node->var); };
    const auto replace = [&](const Expr& node) {
      const bool is_fixed = node->op == Op::load && !may_change(node->buffer, changing);
      if (!(is_fixed || is_worth_a_name(node)) ||
          std::ranges::any_of(node->operands, [&](const Expr& index) { return any_node(index, varies); })) {
        return node;
      }
      if (may_divide_by_zero(node)) return node;  // it may stand under a guard for that
      Var& name = known[node];
      if (!name) {
        name = name_for(node);
        own.push_back(node);
        out.emplace_back(Let{name, node}, stmt.where());
      }
      return ref(name);
    };
    const Stmt rest = map_all_exprs({stmt}, [&](const Expr& expr) { return rewrite(expr, replace); }).front();
    out.push_back(rest.as<Parallel>() ? rest : map_blocks(rest, [&](const Block& nested) {
      return hoist(nested, changing, known);
    }));
  }
  for (const Expr& node : own) known.erase(node);
  return out;
}

}  // namespace

Schedule hoist_invariants(Schedule schedule) {
  Known known;
  schedule.kernel.body = hoist(schedule.kernel.body, changing_buffers(schedule), known);
  return schedule;
}

}  // namespace tilejit::passes
