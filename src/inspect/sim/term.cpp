#include "inspect/sim/term.hpp"

#include "base/math.hpp"
#include "compiler/ir/scalar_ops.hpp"

namespace tilejit::sim {
namespace {

using ir::Op;

Term select_term(const Term& condition, const Term& if_true, const Term& if_false) {
  return Term::computed([condition, if_true, if_false](Frame& frame) {
    const Value chosen = condition(frame);
    if (!chosen.defined()) return Value{0, chosen.origin};
    return chosen.bits != 0 ? if_true(frame) : if_false(frame);
  });
}

/// Either operand, if it is defined and equals `decisive`, settles the result whatever the other is.
Term logical_term(Bits decisive, const Term& left, const Term& right) {
  return Term::computed([decisive, left, right](Frame& frame) {
    const Value a = left(frame);
    if (a.defined() && a.bits == decisive) return a;
    const Value b = right(frame);
    return b.defined() && b.bits == decisive ? b : Value{b.bits, merge(a.origin, b.origin)};
  });
}

Term unary_term(Op op, DType result, DType dtype, const Term& operand) {
  return Term::computed([op, result, dtype, operand](Frame& frame) {
    const Value a = operand(frame);
    return Value{ir::evaluate(op, result, dtype, a.bits, 0), a.origin};
  });
}

Term binary_term(Op op, DType result, DType dtype, const Term& left, const Term& right) {
  const bool divides_integers = is_integer(dtype) && op >= Op::divide && op <= Op::floor_mod;
  return Term::computed([op, result, dtype, divides_integers, left, right](Frame& frame) {
    const Value a = left(frame);
    const Value b = right(frame);
    if (divides_integers && b.bits == 0 && b.defined()) return Value{0, Origin::division_by_zero};
    return Value{ir::evaluate(op, result, dtype, a.bits, b.bits), merge(a.origin, b.origin)};
  });
}

Term fma_term(DType dtype, const std::vector<Term>& operands) {
  return Term::computed([dtype, left = operands[0], right = operands[1], addend = operands[2]](Frame& frame) {
    const Value a = left(frame), b = right(frame), c = addend(frame);
    return Value{ir::evaluate_fma(dtype, a.bits, b.bits, c.bits), merge(merge(a.origin, b.origin), c.origin)};
  });
}

}  // namespace

TermCompiler::Scope::~Scope() {
  for (; compiler_.stack_.size() > depth_; compiler_.stack_.pop_back()) compiler_.bound_.erase(compiler_.stack_.back());
}

Term TermCompiler::compile(const ir::Expr& expr) {
  ensure(expr != nullptr, "an operand is missing");
  if (expr->op == Op::constant) return Term::constant(expr->bits);
  if (expr->op == Op::load || expr->op == Op::warp_uniform) return hook_(expr);
  if (expr->op == Op::call) return compile_call(expr);
  if (expr->op == Op::variable) {
    const auto found = bound_.find(expr->var.get());
    if (found == bound_.end()) {
      internal_error(fmt::format("{} is used outside its scope at {}", expr->var->name, to_string(where_)));
    }
    return found->second;
  }

  const std::vector<Term> operands = compile(expr->operands);
  const DType dtype = expr->operands[0]->dtype;
  if (expr->op == Op::select) return select_term(operands[0], operands[1], operands[2]);
  if (expr->op == Op::fma) return fma_term(dtype, operands);
  if (expr->op == Op::logical_and) return logical_term(0, operands[0], operands[1]);
  if (expr->op == Op::logical_or) return logical_term(1, operands[0], operands[1]);
  if (operands.size() == 1) return unary_term(expr->op, expr->dtype, dtype, operands[0]);
  return binary_term(expr->op, expr->dtype, dtype, operands[0], operands[1]);
}

std::vector<Term> TermCompiler::compile(const std::vector<ir::Expr>& exprs) {
  std::vector<Term> terms;
  terms.reserve(exprs.size());
  for (const ir::Expr& expr : exprs) terms.push_back(compile(expr));
  return terms;
}

Term TermCompiler::compile_call(const ir::Expr& expr) {
  if (!expr->function->on_host) {
    fail_at(where_, "the device function {} can't run on the CPU. Give it a host version, or use a GPU.",
            expr->function->name);
  }
  return Term::computed([expr, operands = compile(expr->operands)](Frame& frame) {
    std::vector<double> values;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Value value = operands[i](frame);
      if (!value.defined()) return Value{0, value.origin};
      values.push_back(to_double(value.bits, expr->operands[i]->dtype));
    }
    return Value{from_double(expr->function->on_host(values), expr->dtype)};
  });
}

void TermCompiler::define(const ir::Var& var, Bits bits) { bound_.insert_or_assign(var.get(), Term::constant(bits)); }

int TermCompiler::bind(const ir::Var& var) {
  const int slot = count_of(stack_);
  if (var && !bound_.emplace(var.get(), Term::variable(slot)).second) {
    internal_error(fmt::format("{} is bound again within its scope at {}", var->name, to_string(where_)));
  }
  stack_.push_back(var.get());
  slot_count_ = std::max(slot_count_, slot + 1);
  return slot;
}

PrintLine::PrintLine(std::string label, const std::vector<ir::Expr>& values, TermCompiler& compiler)
    : label_(std::move(label)), exprs_(values), values_(compiler.compile(values)) {}

std::string PrintLine::text(Frame& frame) const {
  std::string line = label_;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const Value value = values_[i](frame);
    const DType dtype = exprs_[i]->dtype;
    if (!value.defined()) {
      line += " undefined";
    } else if (is_float(dtype)) {
      line += fmt::format(" {:g}", to_double(value.bits, dtype));
    } else {
      line += is_signed_integer(dtype) ? fmt::format(" {}", value.integer()) : fmt::format(" {}", value.bits);
    }
  }
  return line;
}

Origin PrintLine::operator()(Frame& frame) const {
  for (const Term& term : values_) {
    if (const Value value = term(frame); !value.defined()) return value.origin;
  }
  fmt::print("{}\n", text(frame));
  return Origin::defined;
}

}  // namespace tilejit::sim
