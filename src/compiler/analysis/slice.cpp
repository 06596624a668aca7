#include "compiler/analysis/slice.hpp"

#include <algorithm>
#include <set>

#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

Block slice_backwards(const Block& block, const Pick& pick, std::set<Var>& needed) {
  Block kept;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    std::optional<Stmt> result = pick(*stmt);
    if (const auto* let = stmt->as<Let>(); let && needed.contains(let->var)) result = *stmt;
    if (!result && (stmt->as<For>() || stmt->as<If>())) {
      bool holds_any = false;
      const Stmt shell = map_blocks(*stmt, [&](const Block& nested) {
        Block inner = slice_backwards(nested, pick, needed);
        holds_any |= !inner.empty();
        return inner;
      });
      if (holds_any) result = shell;
    }
    if (!result) continue;
    for_each_stmt({*result}, [&](const Stmt& nested) {
      for_each_expr(
          nested, [&](const Expr& expr) { for_each_node(expr, [&](const Expr& node) { needed.insert(node->var); }); });
    });
    kept.push_back(*result);
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace

Block slice(const Block& block, const Pick& pick) {
  std::set<Var> needed;
  return slice_backwards(block, pick, needed);
}

Block slice_with_variables(const Block& block, const Pick& pick) {
  for (BufferSet variables;;) {
    Block sliced = slice(block, [&](const Stmt& stmt) {
      return stmt.as<Store>() && variables.contains(stmt.as<Store>()->buffer) ? std::optional(stmt) : pick(stmt);
    });
    const auto known = std::ranges::distance(variables);
    for (const Buffer& input : effects_of(sliced).reads) {
      if (input->space == Space::local) variables.insert(input);
    }
    if (std::ranges::distance(variables) == known) return sliced;
  }
}

Block without_unused_lets(const Block& block) {
  return slice(block, [](const Stmt& stmt) {
    return stmt.as<Let>() || stmt.as<For>() || stmt.as<If>() ? std::nullopt : std::optional(stmt);
  });
}

}  // namespace tilejit::passes
