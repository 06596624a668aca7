#include "compiler/lower/scalar.hpp"

#include "base/overloaded.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/fusion.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/lower/addressing.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

bool reads_memory(const Expr& expr) {
  return any_node(expr, [](const Expr& node) { return node->op == Op::load && is_memory(node->buffer); });
}

}  // namespace

ScalarLowering::ScalarLowering(Context& context, Expr is_writer)
    : context_(context), is_writer_(std::move(is_writer)) {}

void ScalarLowering::bind(const Var& var, const Expr& position, const Expr& offset) {
  positions_[var] = position;
  offsets_[var] = offset;
}

Expr ScalarLowering::value(const Expr& expr) { return simplify(value_if(expr, boolean(true))); }

std::vector<Expr> ScalarLowering::values(const std::vector<Expr>& exprs) {
  std::vector<Expr> lowered;
  lowered.reserve(exprs.size());
  for (const Expr& expr : exprs) lowered.push_back(value(expr));
  return lowered;
}

thread::Registers ScalarLowering::registers_of(const Buffer& buffer, const std::vector<Expr>& indices) const {
  if (buffer->space == Space::local) {
    return indices.empty() ? thread::Registers{context_.registers(buffer), integer(0)}
                           : thread::Registers{buffer, indices[0]};
  }
  // All threads use the same register, so it is the one that thread 0 uses.
  std::vector<Expr> in_first_thread;
  in_first_thread.reserve(indices.size());
  for (const Expr& index : indices) {
    in_first_thread.push_back(rewrite(index, [&](const Expr& node) {
      const auto offset = offsets_.find(node->var);
      return offset == offsets_.end() ? node : offset->second;
    }));
  }
  return {context_.registers(buffer), number_of(context_.fragment_layout(buffer).registers, in_first_thread)};
}

ScalarLowering::Guarded ScalarLowering::locate(const Buffer& buffer, const std::vector<Expr>& indices,
                                               const Expr& needed) {
  std::vector<Expr> at;
  at.reserve(indices.size());
  for (const Expr& index : indices) at.push_back(simplify(value_if(index, needed)));
  const Expr inside = is_true(simplify(in_bounds(buffer, indices))) ? boolean(true) : in_bounds(buffer, at);
  if (buffer->space == Space::shared) context_.check(either(negation(needed), inside), outside_message(buffer));
  return {address_of(context_, buffer, at), simplify(both(needed, inside))};
}

Expr ScalarLowering::value_if(const Expr& expr, const Expr& needed) {
  if (const auto position = positions_.find(expr->var); position != positions_.end()) return position->second;
  if (const Expr factored = factor_exponent(expr); factored != expr) return value_if(factored, needed);
  if (expr->op == Op::load && is_memory(expr->buffer)) {
    if (const auto known = loaded_.find(expr); known != loaded_.end()) return known->second;
    const auto [address, guard] = locate(expr->buffer, expr->operands, needed);
    const Var result = make_var(expr->buffer->name + "_value", expr->dtype);
    context_.emit(thread::Read{result, address, guard});
    if (written_ && is_true(needed) &&
        !any_node(expr, [&](const Expr& node) { return written_->contains(node->buffer); }))
      loaded_[expr] = ref(result);
    return ref(result);
  }
  if (expr->op == Op::load) {
    const auto [array, index] = registers_of(expr->buffer, expr->operands);
    return load(array, {index});
  }

  std::vector<Expr> operands;
  for (const Expr& operand : expr->operands) {
    Expr reached = needed;
    if (is_lazy(expr->op) && !operands.empty() && reads_memory(operand)) {
      operands[0] = context_.bind("chosen", operands[0]);
      const bool when_true = operands.size() == 1 && expr->op != Op::logical_or;
      reached = both(needed, when_true ? operands[0] : negation(operands[0]));
    }
    operands.push_back(value_if(operand, reached));
  }
  return with_operands(expr, std::move(operands));
}

Expr ScalarLowering::goes_on(const For& loop) { return loop.goes_on ? value(load(loop.goes_on, {})) : nullptr; }

void ScalarLowering::lower_store(const Store& store) {
  const Expr stored = value(store.value);
  if (is_memory(store.buffer)) {
    const auto [address, guard] = locate(store.buffer, store.indices, is_writer_);
    context_.emit(thread::Write{address, stored, guard});
  } else {
    context_.emit(thread::Assign{registers_of(store.buffer, store.indices), stored});
  }
}

void ScalarLowering::lower(const Block& block) {
  const ExprMap<Expr> outer = loaded_;
  const bool is_outermost = !written_;
  if (is_outermost) written_ = effects_of(block).writes;
  for (const Stmt& stmt : block) lower(stmt);
  if (is_outermost) written_.reset();
  loaded_ = outer;
}

void ScalarLowering::lower(const Stmt& stmt) {
  context_.set_location(stmt.where());
  const auto lowered = [&](const Block& block) { return context_.capture([&] { lower(block); }); };
  std::visit(
      Overloaded{
          [&](const Let& let) {
            context_.emit(thread::Let{let.var, value(let.value)});
          },
          [&](const Store& store) { lower_store(store); },
          [&](const Atomic& atomic) {
            const Expr operand = value(atomic.value);
            const Expr expected = atomic.expected ? value(atomic.expected) : nullptr;
            const Guarded place = locate(atomic.buffer, atomic.indices, is_writer_);
            if (atomic.waits) {
              return context_.when(place.guard, [&] {
                context_.emit(thread::AwaitFlag{place.address, expected ? expected : operand, expected != nullptr});
                if (expected) context_.emit(thread::Write{place.address, operand, boolean(true)});
              });
            }
            context_.emit(thread::Atomic{atomic.op, place.address, operand, place.guard, atomic.previous, atomic.order,
                                         expected});
          },
          [&](const Print& print) {
            const ExprMap<Expr> outer = loaded_;
            context_.when(is_writer_, [&] {
              if (!print.expected) return context_.emit(thread::Print{print.label, values(print.values)});
              context_.emit(thread::Check{value(print.expected), print.label, values(print.values)});
            });
            loaded_ = outer;
          },
          [&](const For& loop) {
            const Expr start = context_.bind("start", value(loop.start));
            const Expr stop = context_.bind("stop", value(loop.stop));
            context_.emit(thread::For{loop.var, start, stop, thread::Unroll::automatic, lowered(loop.body), false,
                                      goes_on(loop)});
          },
          [&](const If& branch) {
            context_.emit(thread::If{value(branch.condition), lowered(branch.then_body), lowered(branch.else_body)});
          },
          [](const auto&) { internal_error("a tile operation stands among scalar statements"); },
      },
      stmt.node());
}

}  // namespace tilejit::lower
