#include "compiler/analysis/loops.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// One thread runs `work` and leaves the value in shared memory, from where every thread binds it.
void broadcast(Block work, const Let& let, const Location& where, Block& out) {
  const Buffer mailbox = make_buffer(let.var->name, let.var->dtype, Space::shared, {1}, where);
  const auto body = [&](const Position& at) {
    work.emplace_back(Store{mailbox, at, let.value}, where);
    return work;
  };
  out.emplace_back(make_loop("share " + let.var->name, {1}, body), where);
  out.emplace_back(Let{let.var, load(mailbox, {integer(0)})}, where);
}

void broadcast_atomic(Atomic atomic, const Location& where, Block& out) {
  const Var previous = atomic.previous;
  atomic.previous = make_var(previous->name, previous->dtype);
  broadcast({{atomic, where}}, {previous, ref(atomic.previous)}, where, out);
}

/// Other blocks' atomics may change a tensor between two threads' reads, which would then take different branches.
Block agree_on_contended_reads(const Block& body, const ThreadBlock& block) {
  BufferSet contended;
  for (const Buffer& buffer : block.exchanged) {
    if (buffer->space == Space::global) contended.insert(buffer);  // the atomics may be another role's
  }
  for (const ElementAccess& access : element_accesses(body)) {
    if (access.atomic && access.buffer->space == Space::global) contended.insert(access.buffer);
  }
  for_each_stmt(body, [&](const Stmt& stmt) {
    if (const auto* copy = stmt.as<Copy>(); copy && copy->adds) contended.insert(copy->target.buffer);
  });
  return expand_stmts(body, [&](const Stmt& stmt, Block& out) {
    const auto agree = [&](const Expr& operand) {
      if (!any_node(operand, [&](const Expr& node) { return contended.contains(node->buffer); })) return operand;
      const Var var = make_var_for("seen", operand);
      broadcast({}, {var, operand}, stmt.where(), out);
      return ref(var);
    };
    out.push_back(runs_in_one_thread(stmt) ? stmt : map_exprs(stmt, agree));
  });
}

void bind_statement(const Stmt& stmt, Block& out) {
  if (const auto* atomic = stmt.as<Atomic>(); atomic && atomic->previous) {
    broadcast_atomic(*atomic, stmt.where(), out);
  } else if (atomic || stmt.as<Let>() || stmt.as<Store>() || stmt.as<Print>()) {
    out.push_back(stmt);
  } else {
    const auto bind = [&](const Expr& operand) {
      if (!has_load(operand)) return operand;
      const Var var = make_var_for("operand", operand);
      out.emplace_back(Let{var, operand}, stmt.where());
      return ref(var);
    };
    out.push_back(map_exprs(stmt, bind));
  }
}

}  // namespace

Schedule bind_operands(Schedule schedule) {
  schedule.kernel.body = expand_stmts(agree_on_contended_reads(schedule.kernel.body, schedule.block), bind_statement);
  return schedule;
}

}  // namespace tilejit::passes
