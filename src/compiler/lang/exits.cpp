#include "compiler/lang/exits.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::lang {
namespace {

bool is_exit(const ir::Stmt& stmt, const ir::Buffer& flag) {
  return stmt.as<ir::Store>() != nullptr && stmt.as<ir::Store>()->buffer == flag;
}

bool may_exit(const ir::Block& block, const ir::Buffer& flag) { return ir::effects_of(block).writes.contains(flag); }

ir::Block guard_after_exits(const ir::Block& block, const ir::Buffer& flag) {
  const auto first = std::ranges::find_if(block, [&](const ir::Stmt& stmt) { return may_exit({stmt}, flag); });
  if (first == block.end()) return block;
  const auto guarded = [&](const ir::Block& nested) { return guard_after_exits(nested, flag); };
  if (is_exit(*first, flag)) return {block.begin(), first + 1};

  ir::Block out(block.begin(), first);
  const ir::Block rest(first + 1, block.end());
  const auto always_exits = [&](const ir::Block& nested) {
    return std::ranges::any_of(nested, [&](const ir::Stmt& stmt) { return is_exit(stmt, flag); });
  };
  const auto* branch = first->as<ir::If>();
  if (branch != nullptr && (always_exits(branch->then_body) || always_exits(branch->else_body))) {
    ir::If joined = *branch;
    ir::Block& other = always_exits(joined.then_body) ? joined.else_body : joined.then_body;
    other.insert(other.end(), rest.begin(), rest.end());
    out.push_back(ir::map_blocks({joined, first->where()}, guarded));
  } else {
    // A loop has been through this already, for an exit of its own that comes right after this one.
    out.push_back(branch != nullptr ? ir::map_blocks(*first, guarded) : *first);
    if (!rest.empty()) out.emplace_back(ir::If{ir::load(flag, {}), guarded(rest), {}}, first->where());
  }
  return out;
}

/// For a flag that nothing reads. A plain guard is left, which keeps TMA for the copies under it.
ir::Block without_flag(const ir::Block& block, const ir::Buffer& flag) {
  return ir::expand_stmts(block, [&](const ir::Stmt& stmt, ir::Block& out) {
    const auto* branch = stmt.as<ir::If>();
    if (branch != nullptr && branch->then_body.empty()) {
      out.emplace_back(ir::If{ir::negation(branch->condition), branch->else_body, {}}, stmt.where());
    } else if (!is_exit(stmt, flag)) {
      out.push_back(stmt);
    }
  });
}

}  // namespace

ir::Block with_exits(const ir::Block& body, const Scope& scope) {
  const ir::Buffer& flag = scope.goes_on;
  ir::Block guarded = guard_after_exits(body, flag);
  if (scope.kind == ScopeKind::serial) return {{ir::If{ir::load(flag, {}), std::move(guarded), {}}, scope.where}};
  if (!ir::effects_of(guarded).reads.contains(flag)) return without_flag(guarded, flag);
  guarded.emplace(guarded.begin(), ir::Store{flag, {}, ir::boolean(true)}, scope.where);
  return guarded;
}

}  // namespace tilejit::lang
