#include "compiler/ir/walk.hpp"

#include <algorithm>
#include <map>
#include <type_traits>

#include "base/overloaded.hpp"

namespace tilejit::ir {
namespace {

/// A visitor of operands that passes on every expression among them. `Part` makes a type const, or leaves it.
template <template <class> class Part, class Visit>
auto each_expr(const Visit& visit) {
  return Overloaded{[&](Part<Expr>& expr) { visit(expr); },
                    [&](Part<Buffer>& /*buffer*/, Part<std::vector<Expr>>& indices, Use /*use*/) {
                      for (auto& index : indices) visit(index);
                    },
                    [&](Part<Region>& region, Use /*use*/) {
                      for (auto& axis : region.axes) {
                        visit(axis.start);
                        if (axis.valid) visit(axis.valid);
                      }
                    }};
}

/// A copy of the statement in which `edit` has changed the operands that it takes.
template <class Edit>
Stmt edited(const Stmt& stmt, const Edit& edit) {
  StmtNode copy = stmt.node();
  std::visit([&](auto& node) { visit_operands(node, edit); }, copy);
  return {std::move(copy), stmt.where()};
}

/// Applies `transform` to every statement, nested ones too. A loop that changes no longer spells out its origin.
Block map_stmts(const Block& block, const std::function<Stmt(const Stmt&)>& transform) {
  Block out;
  for (const Stmt& stmt : block) {
    Stmt mapped = map_blocks(transform(stmt), [&](const Block& nested) { return map_stmts(nested, transform); });
    if (const auto* loop = mapped.as<Parallel>(); loop != nullptr && loop->origin) {
      Parallel plain = *loop;
      plain.origin.reset();
      mapped = {std::move(plain), mapped.where()};
    }
    out.push_back(std::move(mapped));
  }
  return out;
}

}  // namespace

void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for_each_operand(stmt, [&](const Block& nested) { for_each_stmt(nested, visit); });
  }
}

bool any_stmt(const Block& block, const std::function<bool(const Stmt&)>& test) {
  bool found = false;
  for_each_stmt(block, [&](const Stmt& stmt) { found = found || test(stmt); });
  return found;
}

void for_each_operation(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    if (const auto* loop = stmt.as<For>()) {
      for_each_operation(loop->body, visit);
    } else if (const auto* branch = stmt.as<If>()) {
      for_each_operation(branch->then_body, visit);
      for_each_operation(branch->else_body, visit);
    } else {
      visit(stmt);
    }
  }
}

void for_each_expr(const Stmt& stmt, const std::function<void(const Expr&)>& visit) {
  for_each_operand(stmt, each_expr<std::add_const_t>(visit));
}

Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& transform) {
  bool nests = false;
  for_each_operand(stmt, [&](const Block& /*nested*/) { nests = true; });
  return nests ? edited(stmt, [&](Block& nested) { nested = transform(nested); }) : stmt;
}

Stmt map_exprs(const Stmt& stmt, const std::function<Expr(const Expr&)>& transform) {
  return edited(stmt, each_expr<std::type_identity_t>([&](Expr& expr) { expr = transform(expr); }));
}

Block expand_stmts(const Block& block, const std::function<void(const Stmt&, Block& out)>& expand) {
  Block out;
  const auto recurse = [&](const Block& nested) { return expand_stmts(nested, expand); };
  for (const Stmt& stmt : block) expand(stmt.as<Parallel>() ? stmt : map_blocks(stmt, recurse), out);
  return out;
}

Block map_all_exprs(const Block& block, const std::function<Expr(const Expr&)>& transform) {
  return map_stmts(block, [&](const Stmt& stmt) { return map_exprs(stmt, transform); });
}

bool uses(const Block& block, const Var& var) {
  bool found = false;
  for_each_stmt(block, [&](const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& expr) { found = found || uses(expr, var); });
  });
  return found;
}

std::vector<Var> vars_bound_by(const Stmt& stmt) {
  std::vector<Var> vars;
  for_each_operand(stmt, [&](const Var& var) { vars.push_back(var); });
  return vars;
}

std::vector<Var> vars_bound_in(const Block& block) {
  std::vector<Var> vars;
  for_each_stmt(block, [&](const Stmt& stmt) { std::ranges::copy(vars_bound_by(stmt), std::back_inserter(vars)); });
  return vars;
}

Block substitute(const Block& block, const Var& var, const Expr& value) {
  return map_all_exprs(block, [&](const Expr& expr) { return substitute(expr, var, value); });
}

Block with_fresh_vars(const Block& block) {
  std::map<Var, Var> fresh;
  for (const Var& var : vars_bound_in(block)) fresh.emplace(var, std::make_shared<const VarNode>(*var));
  const auto rename = [&](const Expr& node) { return fresh.contains(node->var) ? ref(fresh.at(node->var)) : node; };
  return map_stmts(block, [&](const Stmt& stmt) {
    return edited(map_exprs(stmt, [&](const Expr& expr) { return rewrite(expr, rename); }),
                  [&](Var& var) { var = fresh.at(var); });
  });
}

Block redirect(const Block& block, const Buffer& from, const Buffer& to, const std::vector<Expr>& leading) {
  const auto prefixed = [&](std::vector<Expr> indices) {
    indices.insert(indices.begin(), leading.begin(), leading.end());
    return indices;
  };
  const auto redirect_load = [&](const Expr& node) {
    return node->buffer == from ? load(to, prefixed(node->operands)) : node;
  };
  const Overloaded redirect_access{[&](Region& region, Use /*use*/) {
                                     if (region.buffer != from) return;
                                     region.buffer = to;
                                     for (auto index = leading.rbegin(); index != leading.rend(); ++index)
                                       region.axes.insert(region.axes.begin(), {.start = *index, .kept = false});
                                   },
                                   [&](Buffer& buffer, std::vector<Expr>& indices, Use /*use*/) {
                                     if (buffer == from) buffer = to, indices = prefixed(indices);
                                   },
                                   [&](Buffer& buffer, Use /*use*/) {
                                     if (buffer == from && leading.empty()) buffer = to;
                                   }};
  return map_stmts(block, [&](const Stmt& stmt) {
    return edited(map_exprs(stmt, [&](const Expr& expr) { return rewrite(expr, redirect_load); }), redirect_access);
  });
}

}  // namespace tilejit::ir
