#include "compiler/lang/snapshots.hpp"

#include <unordered_set>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/exits.hpp"

namespace tilejit::lang {
namespace {

/// A place where an expression is evaluated.
struct Use {
  const Scope* scope;
  int time;  ///< Of the last step whose writes come before it on a first iteration.
  bool is_conditional = false;
};

/// A snapshot that becomes a `Let`.
struct Binding {
  ir::Var var;
  bool is_needed = false;  ///< Some use runs whenever the `Let` does.
};

bool is_loop(const Scope& scope) { return scope.kind == ScopeKind::serial || scope.kind == ScopeKind::parallel; }

/// Many threads evaluate a tile operation's operands while others already write its target.
bool overlaps_own_writes(const ir::Stmt& stmt) { return stmt.as<ir::Copy>() != nullptr || ir::is_tile_operation(stmt); }

/// Makes a load from a tile harmless where it has left the condition that kept it inside.
ir::Expr guard_load(const ir::Expr& node) {
  if (node->op != ir::Op::load || node->buffer->space == ir::Space::global) return node;
  return ir::select(ir::simplify(ir::in_bounds(node->buffer, node->operands)), node, ir::constant(node->dtype, 0));
}

class BlockBuilder {
 public:
  BlockBuilder(const Snapshots& snapshots, const WriteTimes& writes) : snapshots_(snapshots), writes_(writes) {}

  ir::Block run(const Scope& kernel) {
    note_atomics(kernel);
    mark(kernel);
    // A work list, because a chain of large expressions can be as long as the program.
    while (!pending_.empty()) {
      const ir::Expr key = std::move(pending_.back());
      pending_.pop_back();
      const Snapshot& snapshot = snapshots_.at(key);
      mark_operands(snapshot.value, {snapshot.scope, snapshot.time, !bindings_.at(key).is_needed});
    }
    return build(kernel);
  }

 private:
  void note_atomics(const Scope& scope) {
    for (const Step& step : scope.steps) {
      const auto* atomic = step.stmt.as<ir::Atomic>();
      if (atomic != nullptr && atomic->buffer->space == ir::Space::global) contended_.insert(atomic->buffer);
      if (step.body != nullptr) note_atomics(*step.body);
      if (step.else_body != nullptr) note_atomics(*step.else_body);
    }
  }

  void mark(const Scope& scope) {
    for (const Step& step : scope.steps) {
      const Use use{&scope, overlaps_own_writes(step.stmt) ? step.time : step.time - 1};
      ir::for_each_expr(step.stmt, [&](const ir::Expr& expr) { mark(expr, use); });
      if (step.body != nullptr) mark(*step.body);
      if (step.else_body != nullptr) mark(*step.else_body);
    }
  }

  void mark(const ir::Expr& expr, const Use& use) {
    if (expr->var) used_.insert(expr->var);
    const auto found = snapshots_.find(expr);
    if (found == snapshots_.end()) return mark_operands(expr, use);

    const Snapshot& snapshot = found->second;
    int horizon = use.time;
    bool is_needed = !use.is_conditional;
    for (const Scope* scope = use.scope; scope != snapshot.scope; scope = scope->parent) {
      if (is_loop(*scope)) horizon = scope->end_time;
      if (scope->kind == ScopeKind::role) horizon = scope->parent->end_time;  // later roles run beside it
      is_needed = is_needed && scope->kind == ScopeKind::parallel;
    }
    const bool stays_inline = expr->op == ir::Op::load && !contended_.contains(expr->buffer) &&
                              !writes_.any(expr->buffer, snapshot.time, horizon);
    if (stays_inline) return mark_operands(expr, use);

    const auto [entry, is_new] = bindings_.try_emplace(expr);
    Binding& binding = entry->second;
    if (is_new) {
      binding.var = expr->var ? expr->var : ir::make_var("old_" + expr->buffer->name, expr->dtype);
      lets_[snapshot.scope].push_back(expr);
    }
    if (is_new || (is_needed && !binding.is_needed)) pending_.push_back(expr);
    binding.is_needed = binding.is_needed || is_needed;
  }

  void mark_operands(const ir::Expr& expr, Use use) {
    for (const ir::Expr& operand : expr->operands) {
      mark(operand, use);
      use.is_conditional = use.is_conditional || is_lazy(expr->op);
    }
  }

  ir::Expr with_bindings(const ir::Expr& expr) const {
    const auto found = bindings_.find(expr);
    return found != bindings_.end() ? ir::ref(found->second.var) : operands_with_bindings(expr);
  }

  ir::Expr operands_with_bindings(const ir::Expr& expr) const {
    std::vector<ir::Expr> operands;
    operands.reserve(expr->operands.size());
    for (const ir::Expr& operand : expr->operands) operands.push_back(with_bindings(operand));
    return ir::with_operands(expr, std::move(operands));
  }

  ir::Stmt build_let(const ir::Expr& key) const {
    const Snapshot& snapshot = snapshots_.at(key);
    const Binding& binding = bindings_.at(key);
    const ir::Expr value = operands_with_bindings(snapshot.value);
    return {ir::Let{binding.var, binding.is_needed ? value : ir::rewrite(value, guard_load)}, snapshot.where};
  }

  ir::Stmt build(const Step& step) {
    ir::StmtNode node = ir::map_exprs(step.stmt, [&](const ir::Expr& expr) { return with_bindings(expr); }).node();
    if (auto* loop = std::get_if<ir::For>(&node)) {
      loop->body = build(*step.body);
      loop->goes_on = step.body->goes_on;
    }
    if (auto* loop = std::get_if<ir::Parallel>(&node)) loop->body = build(*step.body);
    if (auto* role = std::get_if<ir::Role>(&node)) role->body = build(*step.body);
    if (auto* branch = std::get_if<ir::If>(&node)) {
      branch->then_body = build(*step.body);
      if (step.else_body != nullptr) branch->else_body = build(*step.else_body);
    }
    if (auto* atomic = std::get_if<ir::Atomic>(&node); atomic != nullptr && !used_.contains(atomic->previous)) {
      atomic->previous = nullptr;
    }
    return {std::move(node), step.stmt.where()};
  }

  ir::Block build(const Scope& scope) {
    // Ties keep the order of first use: the order of creation would be the C++ compiler's choice.
    std::vector<ir::Expr>& lets = lets_[&scope];
    std::ranges::stable_sort(lets, {}, [&](const ir::Expr& key) {
      const Snapshot& snapshot = snapshots_.at(key);
      return std::pair(snapshot.position, snapshot.height);
    });

    ir::Block block;
    auto next = lets.begin();
    for (std::size_t position = 0; position < scope.steps.size(); ++position) {
      for (; next != lets.end() && snapshots_.at(*next).position == position; ++next) block.push_back(build_let(*next));
      const Step& step = scope.steps[position];
      if (step.body != nullptr && step.stmt.as<ir::For>() && step.body->goes_on)
        block.emplace_back(ir::Store{step.body->goes_on, {}, ir::boolean(true)}, step.stmt.where());
      block.push_back(build(step));
    }
    return scope.goes_on ? with_exits(block, scope) : block;
  }

  const Snapshots& snapshots_;
  const WriteTimes& writes_;
  std::unordered_map<ir::Expr, Binding> bindings_;
  std::unordered_map<const Scope*, std::vector<ir::Expr>> lets_;
  std::vector<ir::Expr> pending_;
  std::unordered_set<ir::Var> used_;
  std::unordered_set<ir::Buffer> contended_;  ///< Other blocks' atomics may change these at any time.
};

}  // namespace

ir::Block build_block(const Scope& kernel, const Snapshots& snapshots, const WriteTimes& writes) {
  return BlockBuilder(snapshots, writes).run(kernel);
}

}  // namespace tilejit::lang
