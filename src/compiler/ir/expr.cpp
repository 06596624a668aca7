#include "compiler/ir/expr.hpp"

#include <algorithm>

#include "compiler/ir/scalar_ops.hpp"

namespace tilejit::ir {
namespace {

Expr make(ExprNode node) { return std::make_shared<const ExprNode>(std::move(node)); }

bool is_logical(Op op) { return op >= Op::logical_and && op <= Op::logical_not; }
bool is_division(Op op) { return op >= Op::divide && op <= Op::floor_mod; }

DType result_type(Op op, const std::vector<Expr>& operands) {
  const DType dtype = operands.back()->dtype;
  if (op == Op::select) {
    ensure(operands[0]->dtype == DType::boolean && operands[1]->dtype == dtype, "select has mismatched types");
    return dtype;
  }
  ensure(std::ranges::all_of(operands, [&](const Expr& operand) { return operand->dtype == dtype; }),
         "operands have different types");
  ensure(dtype == (is_logical(op) ? DType::boolean : arithmetic_type(dtype)), "an operand has a storage type");
  return is_comparison(op) ? DType::boolean : dtype;
}

/// The operand that a constant condition leaves, or null.
Expr fold_condition(Op op, const std::vector<Expr>& operands) {
  const auto first = as_integer(operands.front());
  if (op == Op::warp_uniform && first) return operands[0];
  if (op == Op::select && first) return operands[*first != 0 ? 1 : 2];
  if (op != Op::logical_and && op != Op::logical_or) return nullptr;
  const std::int64_t neutral = op == Op::logical_and ? 1 : 0;
  if (first) return operands[*first == neutral ? 1 : 0];
  if (const auto second = as_integer(operands[1])) return operands[*second == neutral ? 0 : 1];
  return nullptr;
}

}  // namespace

Var make_var(std::string name, DType dtype, Interval range, int multiple) {
  return std::make_shared<const VarNode>(VarNode{std::move(name), dtype, range, multiple});
}

Var make_index(std::string name, std::int64_t extent) {
  return make_var(std::move(name), DType::i32, {0, std::max<std::int64_t>(extent - 1, 0)});
}

Buffer make_buffer(std::string name, DType dtype, Space space, const std::vector<int>& shape, Location where,
                   bool is_users_tile) {
  BufferNode node{std::move(name), dtype, space, {}, where, is_users_tile};
  for (const int extent : shape) node.shape.push_back(integer(extent));
  return std::make_shared<const BufferNode>(std::move(node));
}

std::vector<int> tile_shape(const Buffer& buffer) {
  std::vector<int> shape;
  for (const Expr& extent : buffer->shape) {
    ensure(extent->op == Op::constant, "a tile has a dynamic extent");
    shape.push_back(static_cast<int>(extent->bits));
  }
  return shape;
}

Expr constant(DType dtype, Bits bits) { return make({.op = Op::constant, .dtype = dtype, .bits = bits}); }
Expr integer(std::int64_t value, DType dtype) {
  return constant(dtype, convert(static_cast<Bits>(value), DType::i64, dtype));
}
Expr boolean(bool value) { return constant(DType::boolean, value ? 1 : 0); }
Expr ref(Var var) {
  const DType dtype = var->dtype;
  return make({.op = Op::variable, .dtype = dtype, .var = std::move(var)});
}

Expr load(const Buffer& buffer, std::vector<Expr> indices) {
  ensure(indices.size() == buffer->shape.size(), "a load has the wrong rank");
  return make({.op = Op::load, .dtype = buffer->dtype, .operands = std::move(indices), .buffer = buffer});
}

Expr call(std::shared_ptr<const DeviceFunction> function, DType result, std::vector<Expr> operands) {
  return make({.op = Op::call, .dtype = result, .operands = std::move(operands), .function = std::move(function)});
}

Expr cast(DType dtype, const Expr& value) {
  if (value->dtype == dtype) return value;
  if (value->op == Op::constant) return constant(dtype, convert(value->bits, value->dtype, dtype));
  return make({.op = Op::cast, .dtype = dtype, .operands = {value}});
}

Expr reinterpret(DType dtype, const Expr& value) {
  ensure(bits_of(dtype) == bits_of(value->dtype), "reinterpret changes the size");
  if (value->dtype == dtype) return value;
  return make({.op = Op::reinterpret, .dtype = dtype, .operands = {value}});
}

Expr apply(Op op, std::vector<Expr> operands) {
  const DType dtype = result_type(op, operands);
  if (Expr chosen = fold_condition(op, operands)) return chosen;
  const auto first = as_integer(operands.front());
  const auto last = as_integer(operands.back());
  if (op != Op::select && first && last && !(is_division(op) && *last == 0)) {
    return constant(dtype, evaluate(op, dtype, operands[0]->dtype, operands.front()->bits, operands.back()->bits));
  }
  return make({.op = op, .dtype = dtype, .operands = std::move(operands)});
}

Expr with_operands(const Expr& original, std::vector<Expr> operands) {
  if (operands == original->operands) return original;
  switch (original->op) {
    case Op::load: return load(original->buffer, std::move(operands));
    case Op::call: return call(original->function, original->dtype, std::move(operands));
    case Op::cast: return cast(original->dtype, operands[0]);
    case Op::reinterpret: return reinterpret(original->dtype, operands[0]);
    default: return ir::apply(original->op, std::move(operands));
  }
}

std::optional<std::int64_t> as_integer(const Expr& expr) {
  if (expr->op != Op::constant || is_float(expr->dtype)) return std::nullopt;
  return static_cast<std::int64_t>(expr->bits);
}

bool same(const Expr& a, const Expr& b) {
  if (a == b) return true;
  return a && b && a->op == b->op && a->dtype == b->dtype && a->bits == b->bits && a->var == b->var &&
         a->buffer == b->buffer && a->function == b->function && std::ranges::equal(a->operands, b->operands, same);
}

void for_each_node(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  for (const Expr& operand : expr->operands) for_each_node(operand, visit);
  visit(expr);
}

bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  return test(expr) ||
         std::ranges::any_of(expr->operands, [&](const Expr& operand) { return any_node(operand, test); });
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& replace) {
  std::vector<Expr> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) operands.push_back(rewrite(operand, replace));
  return replace(with_operands(expr, std::move(operands)));
}

Expr substitute(const Expr& expr, const Var& var, const Expr& value) {
  return rewrite(expr, [&](const Expr& node) { return node->var == var ? value : node; });
}

bool uses(const Expr& expr, const Var& var) {
  return any_node(expr, [&](const Expr& node) { return node->var == var; });
}

bool has_load(const Expr& expr) {
  return any_node(expr, [](const Expr& node) { return node->op == Op::load; });
}

}  // namespace tilejit::ir
