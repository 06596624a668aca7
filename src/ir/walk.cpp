#include "ir/walk.hpp"

#include <algorithm>
#include <type_traits>

namespace tilejit::ir {
namespace {

template <class Node, class... Kinds>
constexpr bool is_one_of = (std::is_same_v<std::remove_const_t<Node>, Kinds> || ...);

// These three take nodes of either constness, so that reading and rebuilding can't disagree about a node's parts.

template <class Node, class Visit>
void visit_blocks(Node& node, const Visit& visit) {
  if constexpr (is_one_of<Node, For, Parallel, Role>) visit(node.body);
  if constexpr (is_one_of<Node, If>) visit(node.then_body), visit(node.else_body);
}

template <class Node, class Visit>
void visit_regions(Node& node, const Visit& visit) {
  if constexpr (is_one_of<Node, Copy, Reduce, Scan>) visit(node.source), visit(node.target);
  if constexpr (is_one_of<Node, Gemm>) visit(node.a), visit(node.b), visit(node.c);
  if constexpr (is_one_of<Node, TensorGemm>) visit_regions(node.gemm, visit);
  if constexpr (is_one_of<Node, AsyncCopy, MatrixStore, BulkStore>) visit_regions(node.copy, visit);
  if constexpr (is_one_of<Node, RingLoad>) {
    for (auto& copy : node.copies) visit_regions(copy, visit);
  }
}

template <class Node, class Visit>
void visit_exprs(Node& node, const Visit& visit) {
  visit_regions(node, [&](auto& region) {
    for (auto& axis : region.axes) {
      visit(axis.start);
      if (axis.valid) visit(axis.valid);
    }
  });
  if constexpr (is_one_of<Node, Store, Atomic>) std::ranges::for_each(node.indices, visit);
  if constexpr (is_one_of<Node, Let, Store, Atomic>) visit(node.value);
  if constexpr (is_one_of<Node, Print>) {
    if (node.expected) visit(node.expected);
    std::ranges::for_each(node.values, visit);
  }
  if constexpr (is_one_of<Node, For>) visit(node.start), visit(node.stop);
  if constexpr (is_one_of<Node, If>) visit(node.condition);
  if constexpr (is_one_of<Node, Copy>) visit(node.pad);
  const auto visit_hint = [&](auto& copy) {
    if (copy.read_once) visit(copy.read_once);
  };
  if constexpr (is_one_of<Node, Copy>) visit_hint(node);
  if constexpr (is_one_of<Node, AsyncCopy>) visit_hint(node.copy);
  if constexpr (is_one_of<Node, RingLoad>) std::ranges::for_each(node.copies, visit_hint);
  if constexpr (is_one_of<Node, Gemm>) visit(node.clear);
  if constexpr (is_one_of<Node, TensorGemm>) visit(node.gemm.clear);
}

template <class Edit>
Stmt edited(const Stmt& stmt, const Edit& edit) {
  StmtNode node = stmt.node();
  std::visit(edit, node);
  return {std::move(node), stmt.where()};
}

/// Applies `transform` to every statement, nested ones too. A loop that changes no longer spells out its origin.
Block map_stmts(const Block& block, const std::function<Stmt(const Stmt&)>& transform) {
  Block out;
  for (const Stmt& stmt : block) {
    out.push_back(edited(transform(stmt), [&]<class Node>(Node& node) {
      visit_blocks(node, [&](Block& nested) { nested = map_stmts(nested, transform); });
      if constexpr (is_one_of<Node, Parallel>) node.origin.reset();
    }));
  }
  return out;
}

}  // namespace

void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    std::visit(
        [&](const auto& node) { visit_blocks(node, [&](const Block& nested) { for_each_stmt(nested, visit); }); },
        stmt.node());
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
  std::visit([&](const auto& node) { visit_exprs(node, std::cref(visit)); }, stmt.node());
}

Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& transform) {
  if (!stmt.as<For>() && !stmt.as<If>() && !stmt.as<Parallel>() && !stmt.as<Role>()) return stmt;
  return edited(stmt, [&](auto& node) { visit_blocks(node, [&](Block& block) { block = transform(block); }); });
}

Stmt map_exprs(const Stmt& stmt, const std::function<Expr(const Expr&)>& transform) {
  return edited(stmt, [&](auto& node) { visit_exprs(node, [&](Expr& expr) { expr = transform(expr); }); });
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
  return std::visit(
      []<class Node>(const Node& node) -> std::vector<Var> {
        if constexpr (is_one_of<Node, Let, For>) return {node.var};
        if constexpr (is_one_of<Node, RingLoad, RingWait>) return {node.slot};
        if constexpr (is_one_of<Node, Parallel>) return node.vars;
        if constexpr (is_one_of<Node, Atomic>) {
          if (node.previous) return {node.previous};
        }
        return {};
      },
      stmt.node());
}

std::vector<Var> vars_bound_in(const Block& block) {
  std::vector<Var> vars;
  for_each_stmt(block, [&](const Stmt& stmt) { std::ranges::copy(vars_bound_by(stmt), std::back_inserter(vars)); });
  return vars;
}

Block substitute(const Block& block, const Var& var, const Expr& value) {
  return map_all_exprs(block, [&](const Expr& expr) { return substitute(expr, var, value); });
}

Block redirect(const Block& block, const Buffer& from, const Buffer& to, const std::vector<Expr>& leading) {
  const auto prefixed = [&](std::vector<Expr> indices) {
    indices.insert(indices.begin(), leading.begin(), leading.end());
    return indices;
  };
  const auto redirect_load = [&](const Expr& node) {
    return node->buffer == from ? load(to, prefixed(node->operands)) : node;
  };
  const auto redirect_region = [&](Region& region) {
    if (region.buffer != from) return;
    region.buffer = to;
    for (auto index = leading.rbegin(); index != leading.rend(); ++index) {
      region.axes.insert(region.axes.begin(), {.start = *index, .kept = false});
    }
  };
  return map_stmts(block, [&](const Stmt& stmt) {
    return edited(stmt, [&]<class Node>(Node& node) {
      visit_exprs(node, [&](Expr& expr) { expr = rewrite(expr, redirect_load); });
      visit_regions(node, redirect_region);
      if constexpr (is_one_of<Node, Store, Atomic>) {
        if (node.buffer == from) node.buffer = to, node.indices = prefixed(node.indices);
      }
    });
  });
}

}  // namespace tilejit::ir
