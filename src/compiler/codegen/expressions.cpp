#include "compiler/codegen/expressions.hpp"

#include <algorithm>
#include <vector>

#include "compiler/thread/ranges.hpp"

namespace tilejit::codegen {
namespace {

using ir::Expr;
using ir::Op;
using thread::is_bounded;
using thread::values_of;

struct Infix {
  std::string_view symbol;
  Precedence precedence;
};

Infix infix_of(Op op) {
  switch (op) {
    case Op::add: return {"+", Precedence::sum};
    case Op::subtract: return {"-", Precedence::sum};
    case Op::multiply: return {"*", Precedence::product};
    case Op::divide:
    case Op::floor_div: return {"/", Precedence::product};
    case Op::remainder:
    case Op::floor_mod: return {"%", Precedence::product};
    case Op::bit_and: return {"&", Precedence::bit_and};
    case Op::bit_or: return {"|", Precedence::bit_or};
    case Op::bit_xor: return {"^", Precedence::bit_xor};
    case Op::shift_left: return {"<<", Precedence::shift};
    case Op::shift_right: return {">>", Precedence::shift};
    case Op::equal: return {"==", Precedence::comparison};
    case Op::not_equal: return {"!=", Precedence::comparison};
    case Op::less: return {"<", Precedence::comparison};
    case Op::less_equal: return {"<=", Precedence::comparison};
    case Op::logical_and: return {"&&", Precedence::logical_and};
    case Op::logical_or: return {"||", Precedence::logical_or};
    default: internal_error("this operation has no operator for its type");
  }
}

/// Few readers know how bit operators rank, or `&&` beside `||`, so those get parentheses that C++ doesn't need.
Precedence needed_on_the_right(Precedence own) {
  if (own == Precedence::product || own == Precedence::shift) return Precedence::unary;
  if (own >= Precedence::bit_or && own <= Precedence::bit_and) return Precedence::unary;
  if (own == Precedence::sum) return Precedence::product;
  return own == Precedence::comparison ? Precedence::sum : Precedence::comparison;
}

Code infix(Op op, const Code& left, const Code& right) {
  const auto [symbol, own] = infix_of(op);
  const Precedence needed = needed_on_the_right(own);
  return {fmt::format("{} {} {}", left.precedence == own ? left.text : left.at(needed), symbol, right.at(needed)), own};
}

Code prefix(char symbol, const Code& operand) { return {symbol + operand.at(Precedence::primary), Precedence::unary}; }

Code call(std::string_view function, const std::vector<Code>& operands) {
  std::string text = std::string(function) + '(';
  for (const Code& operand : operands) text += (&operand == operands.data() ? "" : ", ") + operand.text;
  return {text + ')'};
}

/// The helper that gives an integer operation its meaning for all operands.
std::string_view integer_helper(Op op, bool is_signed) {
  switch (op) {
    case Op::add: return "add";
    case Op::subtract: return "subtract";
    case Op::multiply: return "multiply";
    case Op::negate: return "negate";
    case Op::divide: return "divide";
    case Op::remainder: return "remainder";
    case Op::floor_div: return is_signed ? "floor_div" : "divide";
    case Op::floor_mod: return is_signed ? "floor_mod" : "remainder";
    case Op::shift_left: return "shift_left";
    case Op::shift_right: return "shift_right";
    case Op::abs: return "abs";
    default: return op == Op::min ? "min" : "max";
  }
}

bool never_wraps(const Expr& expr) {
  const auto is_exact = [](const Expr& operand) { return operand->operands.empty() || is_bounded(operand); };
  return is_bounded(expr) && std::ranges::all_of(expr->operands, is_exact);
}

/// Whether C++'s operator is defined, and means the same, for every value that the operands can take.
bool operator_suffices(const Expr& expr) {
  const bool is_signed = is_signed_integer(expr->dtype);
  switch (expr->op) {
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::negate: return !is_signed || never_wraps(expr);
    case Op::divide:
    case Op::remainder: return values_of(expr->operands[1]).min > 0;
    case Op::floor_div:
    case Op::floor_mod:
      return values_of(expr->operands[1]).min > 0 && (!is_signed || values_of(expr->operands[0]).min >= 0);
    case Op::shift_left:
    case Op::shift_right: {
      const ir::Interval count = values_of(expr->operands[1]);
      return count.min >= 0 && count.max < bits_of(expr->dtype);
    }
    case Op::abs:
    case Op::min:
    case Op::max: return false;
    default: return true;
  }
}

Code integer_operation(Prelude& prelude, const Expr& expr, const std::vector<Code>& operands) {
  const bool is_signed = is_signed_integer(expr->dtype);
  if (expr->op == Op::abs && !is_signed) return operands[0];
  if (expr->op == Op::dot4) return call("::__dp4a", {operands[0], operands[1], {"0"}});
  if (expr->op == Op::popcount || expr->op == Op::leading_zeros) {
    const std::string name =
        fmt::format("::__{}{}", expr->op == Op::popcount ? "popc" : "clz", bits_of(expr->dtype) == 64 ? "ll" : "");
    return call(type_name(expr->dtype), {call(name, operands)});
  }
  if (!operator_suffices(expr)) return call(prelude.helper(integer_helper(expr->op, is_signed)), operands);
  if (operands.size() == 1) return prefix(expr->op == Op::negate ? '-' : '~', operands[0]);
  return infix(expr->op, operands[0], operands[1]);
}

Code float_instruction(Prelude& prelude, const std::string& opcode, DType dtype, const std::vector<Code>& operands) {
  Instruction instruction =
      mnemonic(fmt::format("{}.{}", opcode, dtype), operands.size() == 1 ? "$result, $x" : "$result, $x, $y",
               {result("result", dtype), input("x", dtype, operands[0].text)});
  if (operands.size() == 2) instruction.operands.push_back(input("y", dtype, operands[1].text));
  instruction.pure = true;
  return {prelude.call(instruction)};
}

Code float_operation(Prelude& prelude, Op op, DType dtype, const std::vector<Code>& operands) {
  const bool single = dtype == DType::f32;
  const auto library = [&](std::string_view name) {
    return call(fmt::format("::{}{}", name, single ? "f" : ""), operands);
  };
  const auto helper = [&](std::string_view name) { return call(prelude.helper(name), operands); };
  const auto instruction = [&](const std::string& opcode) {
    return float_instruction(prelude, opcode, dtype, operands);
  };
  switch (op) {
    case Op::negate: return prefix('-', operands[0]);
    case Op::fma: return library("fma");
    // The CUDA compiler would fuse a plain `*` with whatever addition it can reach.
    case Op::multiply: return call(single ? "::__fmul_rn" : "::__dmul_rn", operands);
    case Op::abs: return library("fabs");
    // The compiler's own fmin and fmax may fold a pair of zeros to either one.
    case Op::min: return instruction("min");
    case Op::max: return instruction("max");
    case Op::min_nan: return single ? instruction("min.NaN") : helper("min_f64_nan");
    case Op::max_nan: return single ? instruction("max.NaN") : helper("max_f64_nan");
    case Op::exp: return library("exp");
    case Op::exp2: return single ? helper("exp2") : library("exp2");
    case Op::fast_exp: return single ? helper("fast_exp") : library("exp");
    case Op::log: return library("log");
    case Op::log2: return library("log2");
    case Op::sqrt: return library("sqrt");
    case Op::rsqrt: return single ? instruction("rsqrt.approx") : library("rsqrt");
    case Op::tanh: return library("tanh");
    case Op::fast_tanh: return single ? instruction("tanh.approx") : library("tanh");
    case Op::log1p: return library("log1p");
    case Op::expm1: return library("expm1");
    case Op::pow: return library("pow");
    case Op::erf: return library("erf");
    case Op::sin: return library("sin");
    case Op::cos: return library("cos");
    case Op::floor: return library("floor");
    case Op::round: return library("rint");
    default: return infix(op, operands[0], operands[1]);
  }
}

Code element(Context& context, const ir::Buffer& array, const Code& index) {
  ensure(array->space == ir::Space::local, "an expression of the thread IR loads from memory");
  const std::string& name = context.names.of(array.get());
  if (size_of(array->dtype) >= 4) return {fmt::format("{}[{}]", name, index.text)};
  return {fmt::format("{}<{}>({}, {})", context.prelude.helper("get"), type_name(array->dtype), name, index.text)};
}

std::string advanced(const std::string& base, const Code& offset) {
  return offset.text == "0" ? base : infix(Op::add, {base}, offset).text;
}

/// Whether it keeps the same bits of both halves of a word.
bool masks_halves(const Expr& expr) {
  if (expr->op != Op::bit_and || expr->dtype != DType::u32 || expr->operands[1]->op != Op::constant) return false;
  return expr->operands[1]->bits >> 16 == (expr->operands[1]->bits & 0xffff);
}

}  // namespace

Code print_expr(Context& context, const Expr& expr) {
  // NVRTC would take the halves apart, and ptxas would spend an instruction on each constant.
  const bool sets_bits =
      expr->op == Op::bit_or && masks_halves(expr->operands[0]) && expr->operands[1]->op == Op::constant;
  if (sets_bits || masks_halves(expr)) {
    std::vector<Code> operands;
    for (const Expr& operand : (sets_bits ? expr->operands[0] : expr)->operands)
      operands.push_back(print_expr(context, operand));
    if (sets_bits) operands.push_back(print_expr(context, expr->operands[1]));
    return call(context.prelude.helper(sets_bits ? "mask_and_set" : "mask"), operands);
  }
  if (expr->op == Op::add && expr->operands[1]->op == Op::dot4) {  // ptxas doesn't join them
    const std::vector<Expr>& factors = expr->operands[1]->operands;
    return call("::__dp4a", {print_expr(context, factors[0]), print_expr(context, factors[1]),
                             print_expr(context, expr->operands[0])});
  }
  std::vector<Code> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) operands.push_back(print_expr(context, operand));

  switch (expr->op) {
    case Op::constant: return print_constant(expr->dtype, expr->bits);
    case Op::variable: return {context.names.of(expr->var.get())};
    case Op::load: return element(context, expr->buffer, operands[0]);
    case Op::call:
      return call(type_name(expr->dtype), {call(context.prelude.user_function(*expr->function), operands)});
    case Op::cast: return print_cast(context.prelude, operands[0], expr->operands[0]->dtype, expr->dtype);
    case Op::reinterpret: return print_reinterpret(operands[0], expr->operands[0]->dtype, expr->dtype);
    case Op::select:
      return {fmt::format("{} ? {} : {}", operands[0].at(Precedence::logical_or),
                          operands[1].at(Precedence::logical_or), operands[2].text),
              Precedence::conditional};
    case Op::warp_uniform: return call("::__shfl_sync", {{"~0u"}, operands[0], {"0"}});
    case Op::logical_not: return prefix('!', operands[0]);
    default: break;
  }
  if (is_float(expr->dtype)) return float_operation(context.prelude, expr->op, expr->dtype, operands);
  return integer_operation(context.prelude, expr, operands);
}

std::string print_address(Context& context, const thread::Address& address) {
  const ir::Buffer& buffer = address.buffer;
  std::string text = buffer->space != ir::Space::global ? context.names.of(context.kernel.shared_base.get())
                     : buffer->fixed_strides.empty()
                         ? context.names.of(buffer.get())
                         : fmt::format("({}*){}ull", type_name(buffer->dtype), ir::first_address);
  for (const Expr& part : {address.offset, address.step}) {
    if (part) text = advanced(text, print_expr(context, part));
  }
  return text;
}

std::string print_registers(Context& context, const thread::Registers& registers) {
  const int packed = size_of(register_type(registers.array->dtype)) / size_of(registers.array->dtype);
  const Expr index = packed == 1 ? registers.index : ir::apply(Op::divide, {registers.index, ir::integer(packed)});
  return advanced(context.names.of(registers.array.get()), print_expr(context, index));
}

Operand value_operand(Context& context, std::string_view name, const Expr& value) {
  return input(name, value->dtype, print_expr(context, value).text);
}

Operand address_operand(Context& context, std::string_view name, const thread::Address& address) {
  const bool global = address.buffer->space == ir::Space::global;
  return {global ? Operand::Role::pointer : Operand::Role::input, name, DType::u32, print_address(context, address)};
}

Operand registers_operand(Context& context, Operand::Role role, std::string_view name,
                          const thread::Registers& registers, int bytes) {
  const DType dtype = register_type(registers.array->dtype);
  ensure(bytes > 0 && bytes % size_of(dtype) == 0, "an instruction moves part of a register");
  return {role, name, dtype, print_registers(context, registers), bytes / size_of(dtype)};
}

}  // namespace tilejit::codegen
