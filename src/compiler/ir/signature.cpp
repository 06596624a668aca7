#include "compiler/ir/signature.hpp"

#include "base/math.hpp"
#include "compiler/ir/effects.hpp"

namespace tilejit::ir {
namespace {

using Code = Formula::Code;

std::optional<Code> code_of(Op op) {
  switch (op) {
    case Op::add: return Code::add;
    case Op::subtract: return Code::subtract;
    case Op::multiply: return Code::multiply;
    case Op::divide: return Code::divide;
    case Op::remainder: return Code::remainder;
    case Op::floor_div: return Code::floor_div;
    case Op::floor_mod: return Code::floor_mod;
    case Op::min: return Code::min;
    case Op::max: return Code::max;
    case Op::shift_left: return Code::shift_left;
    case Op::shift_right: return Code::shift_right;
    case Op::bit_and: return Code::bit_and;
    case Op::bit_or: return Code::bit_or;
    case Op::bit_xor: return Code::bit_xor;
    case Op::equal: return Code::equal;
    case Op::less: return Code::less;
    case Op::select: return Code::select;
    default: return std::nullopt;
  }
}

/// A formula computes in i64. Where the kernel's narrower arithmetic is defined to wrap, the formula does so by hand.
class FormulaWriter {
 public:
  explicit FormulaWriter(const Program& program) : program_(program) {}

  std::optional<Formula> run(const Expr& expr) {
    write(expr);
    return is_possible_ ? std::optional(std::move(formula_)) : std::nullopt;
  }

 private:
  template <class... Pieces>
  void postfix(const Pieces&... pieces) {
    (write(pieces), ...);
  }

  void write(Code code) { formula_.steps.push_back({code}); }
  void write(std::int64_t number) { formula_.steps.push_back({Code::constant, number}); }

  void write(const Var& var) {
    const auto dynamic = std::ranges::find(program_.dynamics, var) - program_.dynamics.begin();
    const auto scalar = std::ranges::find(program_.parameters, var, &Parameter::scalar) - program_.parameters.begin();
    const bool is_dynamic = dynamic < count_of(program_.dynamics);
    is_possible_ = is_possible_ && (is_dynamic || var == program_.sm_count ||
                                    (is_integer(var->dtype) && scalar < count_of(program_.parameters)));
    formula_.steps.push_back({Code::value, is_dynamic ? dynamic : dynamic + scalar});
  }

  void write(const Expr& expr) {
    if (is_float(expr->dtype) || expr->dtype == DType::u64) {
      is_possible_ = false;
    } else if (expr->op == Op::constant) {
      write(static_cast<std::int64_t>(expr->bits));
    } else if (expr->op == Op::variable) {
      write(expr->var);
    } else {
      write_operation(expr->op, expr->operands);
      if (expr->op == Op::cast || expr->op == Op::reinterpret || expr->dtype == DType::u32) wrap_to(expr->dtype);
    }
  }

  void write_operation(Op op, const std::vector<Expr>& operands) {
    switch (op) {
      case Op::cast:
      case Op::reinterpret: return write(operands[0]);
      case Op::negate: return postfix(0, operands[0], Code::subtract);
      case Op::abs: return postfix(operands[0], 0, operands[0], Code::subtract, Code::max);
      case Op::bit_not: return postfix(operands[0], -1, Code::bit_xor);
      case Op::not_equal: return postfix(operands[0], operands[1], Code::equal, 0, Code::equal);
      case Op::less_equal: return postfix(operands[1], operands[0], Code::less, 0, Code::equal);
      case Op::logical_and: return postfix(operands[0], operands[1], 0, Code::select);
      case Op::logical_or: return postfix(operands[0], 1, operands[1], Code::select);
      case Op::logical_not: return postfix(operands[0], 0, Code::equal);
      default: break;
    }
    const std::optional<Code> code = code_of(op);
    is_possible_ = is_possible_ && code;
    if (!code) return;
    for (const Expr& operand : operands) write(operand);
    write(*code);
  }

  void wrap_to(DType dtype) {
    if (dtype == DType::i64) return;
    if (dtype == DType::boolean) return postfix(0, Code::equal, 0, Code::equal);
    const std::int64_t sign = std::int64_t{1} << (bits_of(dtype) - 1);
    postfix(2 * sign - 1, Code::bit_and);
    if (is_signed_integer(dtype)) postfix(sign, Code::bit_xor, sign, Code::subtract);
  }

  const Program& program_;
  Formula formula_;
  bool is_possible_ = true;
};

ParameterSpec spec_of(const Buffer& buffer, const Buffer& declared, const Program& program, const Effects& effects) {
  ParameterSpec spec{.name = buffer->name,
                     .dtype = declared->dtype,
                     .read = effects.reads.contains(buffer),
                     .written = effects.writes.contains(buffer)};
  for (const Expr& extent : declared->shape) {
    std::optional<Formula> formula = to_formula(extent, program);
    if (!formula) internal_error("a global's extent isn't known at launch");
    spec.shape.push_back(std::move(*formula));
  }
  return spec;
}

}  // namespace

std::optional<Formula> to_formula(const Expr& expr, const Program& program) { return FormulaWriter(program).run(expr); }

Signature signature_of(const Program& program) {
  Block statements;
  for (const Kernel& kernel : program.kernels)
    statements.insert(statements.end(), kernel.body.begin(), kernel.body.end());
  const Effects effects = effects_of(statements);

  Signature signature{.name = program.name};
  for (const Var& extent : program.dynamics) signature.dynamics.push_back(extent->name);
  for (const Parameter& parameter : program.parameters) {
    if (parameter.scalar) {
      signature.parameters.push_back(
          {.name = parameter.scalar->name, .dtype = parameter.scalar->dtype, .is_scalar = true});
    } else {
      ParameterSpec& spec =
          signature.parameters.emplace_back(spec_of(parameter.tensor, parameter.declared(), program, effects));
      spec.alignment = parameter.alignment;
      spec.contiguous = parameter.contiguous;
      spec.exclusive = parameter.exclusive;
    }
  }
  for (const Buffer& workspace : program.workspaces)
    signature.workspaces.push_back(spec_of(workspace, workspace, program, effects));
  for (const Kernel& kernel : program.kernels) {
    if (kernel.cluster == 1) continue;
    std::optional<Formula> extent = to_formula(kernel.grid.front(), program);
    if (!extent) internal_error("a grid's extent isn't known at launch");
    signature.clustered.push_back({std::move(*extent), kernel.cluster});
  }
  return signature;
}

}  // namespace tilejit::ir
