#include "compiler/ir/print_expr.hpp"

#include <array>
#include <cmath>

namespace tilejit::ir {
namespace {

// clang-format off
constexpr auto op_names = std::to_array<std::string_view>({
    "constant", "variable", "load", "call", "cast", "reinterpret", "select", "warp_uniform", "fma",
    "add", "subtract", "multiply", "negate", "abs", "divide", "remainder", "floor_div", "floor_mod",
    "min", "max", "min_nan", "max_nan", "bit_and", "bit_or", "bit_xor", "bit_not", "shift_left", "shift_right",
    "equal", "not_equal", "less", "less_equal", "logical_and", "logical_or", "logical_not",
    "exp", "exp2", "fast_exp", "log", "log2", "sqrt", "rsqrt", "tanh", "fast_tanh", "log1p", "expm1", "pow", "erf",
    "sin", "cos", "floor", "round", "popcount", "leading_zeros", "dot4", "exchange"});
// clang-format on
static_assert(op_names.size() == static_cast<std::size_t>(Op::exchange) + 1);

std::string_view infix_symbol(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::subtract: return "-";
    case Op::multiply: return "*";
    case Op::divide: return "/";
    case Op::remainder: return "%";
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    case Op::bit_xor: return "^";
    case Op::shift_left: return "<<";
    case Op::shift_right: return ">>";
    case Op::equal: return "==";
    case Op::not_equal: return "!=";
    case Op::less: return "<";
    case Op::less_equal: return "<=";
    case Op::logical_and: return "&&";
    case Op::logical_or: return "||";
    default: return {};
  }
}

/// A float's shortest decimal form reads back as the same bits, except that a NaN needs them spelled out.
std::string constant_text(DType dtype, Bits bits) {
  if (dtype == DType::i32) return std::to_string(static_cast<std::int64_t>(bits));
  if (is_signed_integer(dtype)) return fmt::format("{}:{}", static_cast<std::int64_t>(bits), dtype);
  if (!is_float(dtype)) return fmt::format("{}:{}", bits, dtype);
  const double value = to_double(bits, dtype);
  return std::isnan(value) ? fmt::format("nan{:#x}:{}", bits, dtype) : fmt::format("{}:{}", value, dtype);
}

}  // namespace

std::string_view name_of(Op op) { return op_names.at(static_cast<std::size_t>(op)); }

void ExprPrinter::put_type(const Buffer& buffer) { put(name_of(buffer->dtype), "[", buffer->shape, "]"); }

void ExprPrinter::put_piece(const Buffer& buffer) {
  if (buffer->space != Space::global && !names_.knows(buffer.get())) tiles.push_back(buffer);
  text += names_.of(buffer.get(), buffer->name);
}

void ExprPrinter::put_piece(const std::shared_ptr<const DeviceFunction>& function) {
  if (!names_.knows(function.get())) functions.push_back(function);
  text += names_.of(function.get(), function->name);
}

void ExprPrinter::put_piece(const Expr& expr) {
  const std::vector<Expr>& operands = expr->operands;
  switch (expr->op) {
    case Op::constant: return put(constant_text(expr->dtype, expr->bits));
    case Op::variable: return put(expr->var);
    case Op::load: return put(expr->buffer, "[", operands, "]");
    case Op::call: return put("call<", name_of(expr->dtype), "> ", expr->function, "(", operands, ")");
    case Op::cast: return put(name_of(expr->dtype), "(", operands, ")");
    case Op::reinterpret: return put("reinterpret<", name_of(expr->dtype), ">(", operands, ")");
    default: break;
  }
  const std::string_view symbol = infix_symbol(expr->op);
  if (symbol.empty()) return put(name_of(expr->op), "(", operands, ")");
  put("(", operands[0], " ", symbol, " ", operands[1], ")");
}

void ExprPrinter::put_piece(const Axis& axis) {
  put(axis.start);
  if (axis.kept) put(" +: ", axis.size);
  if (axis.valid) put(" valid ", axis.valid);
}

}  // namespace tilejit::ir
