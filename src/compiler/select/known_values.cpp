#include "compiler/select/known_values.hpp"

#include <cmath>

#include "compiler/ir/arithmetic.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// A longer definition is dropped, or a chain of them could grow exponentially.
constexpr int max_definition_nodes = 256;

/// NaN, which fails every comparison, for what isn't a constant.
double constant_value(const Expr& expr) {
  if (expr->op == Op::negate) return -constant_value(expr->operands[0]);
  return expr->op == Op::constant ? to_double(expr->bits, expr->dtype) : std::nan("");
}

bool never_negative(const Expr& expr) {
  const std::vector<Expr>& operands = expr->operands;
  const auto is_product_so = [&] {
    return same(operands[0], operands[1]) || (never_negative(operands[0]) && never_negative(operands[1]));
  };
  if (!is_float(expr->dtype)) return !is_signed_integer(expr->dtype);
  switch (expr->op) {
    case Op::constant: return constant_value(expr) >= 0;
    case Op::abs:
    case Op::sqrt: return true;
    case Op::multiply: return is_product_so();
    case Op::fma: return is_product_so() && never_negative(operands[2]);
    case Op::select: return never_negative(operands[1]) && never_negative(operands[2]);
    case Op::max:
      if (constant_value(operands[0]) >= 0 || constant_value(operands[1]) >= 0) return true;
      [[fallthrough]];
    case Op::cast:
    case Op::add:
    case Op::min: return std::ranges::all_of(operands, never_negative);
    default: return is_exponential(expr->op);
  }
}

/// Whether a <= b. Where that holds, b isn't NaN unless a is, or it propagates one.
bool never_above(const Expr& a, const Expr& b) {
  const std::vector<Expr>& operands = b->operands;
  if (same(a, b)) return true;
  switch (b->op) {
    case Op::max: return never_above(a, operands[0]) || never_above(a, operands[1]);
    case Op::multiply:
      return a->op == Op::multiply && same(a->operands[1], operands[1]) && never_negative(operands[1]) &&
             never_above(a->operands[0], operands[0]);
    case Op::select: {
      const Expr& test = operands[0];  // as in `top == -inf ? 0 : top`
      const bool is_lowest_then = test->op == Op::equal && constant_value(test->operands[1]) == -INFINITY &&
                                  never_above(a, test->operands[0]) && !std::isnan(constant_value(operands[1]));
      return (is_lowest_then || never_above(a, operands[1])) && never_above(a, operands[2]);
    }
    default: return false;
  }
}

bool is_capped_at(const Expr& expr, double cap) {
  const auto is_cap = [&](const Expr& operand) { return constant_value(operand) <= cap; };
  return is_cap(expr) || (expr->op == Op::min && std::ranges::any_of(expr->operands, is_cap));
}

bool never_positive(const Expr& expr) {
  const std::vector<Expr>& operands = expr->operands;
  switch (expr->op) {
    case Op::subtract:
      // A NaN does no harm here, where no maximum around it could pass it over.
      if (operands[1]->op == Op::max_nan) return never_above(operands[0], ir::apply(Op::max, operands[1]->operands));
      return never_above(operands[0], operands[1]);
    case Op::negate: return never_negative(operands[0]);
    case Op::multiply:
      return (never_positive(operands[0]) && never_negative(operands[1])) ||
             (never_negative(operands[0]) && never_positive(operands[1]));
    case Op::select: return never_positive(operands[1]) && never_positive(operands[2]);
    default: return is_capped_at(expr, 0);
  }
}

bool never_above_one(const Expr& expr) {
  if (is_exponential(expr->op)) return never_positive(expr->operands[0]);
  if (expr->op == Op::select) return never_above_one(expr->operands[1]) && never_above_one(expr->operands[2]);
  return is_capped_at(expr, 1);
}

}  // namespace

KnownValues::Definition KnownValues::unknown(const Buffer& fragment) {
  Definition definition;
  std::vector<Expr> element;
  for (const int extent : tile_shape(fragment))
    element.push_back(ref(definition.indices.emplace_back(make_index("i", extent))));
  definition.value = load(std::make_shared<const BufferNode>(*fragment), element);
  return definition;
}

void KnownValues::pass(const Stmt& stmt) {
  if (const auto* let = stmt.as<Let>(); let && is_float(let->var->dtype) && has_load(let->value))
    variables_[let->var] = resolved(let->value);
  for (const Buffer& buffer : effects_of(stmt).writes) {
    if (buffer->space == Space::fragment) fragments_[buffer] = unknown(buffer);
  }
}

void KnownValues::pass(const Stmt& stmt, const Parallel& loop) {
  const auto* store = stmt.as<Store>();
  if (!store || store->buffer->space != Space::fragment || !is_one_to_one({store->buffer, store->indices}, loop))
    return pass(stmt);
  Definition definition{.value = resolved(store->value)};
  int nodes = 0;
  for_each_node(definition.value, [&](const Expr& /*node*/) { ++nodes; });
  if (nodes > max_definition_nodes)
    return never_negative(definition.value) ? assume_non_negative(store->buffer) : pass(stmt);
  const std::vector<int> dims = plain_dims({store->buffer, store->indices}, loop).value();
  for (const int dim : dims) definition.indices.push_back(dim < 0 ? nullptr : loop.vars[dim]);
  // Any other variable may differ from element to element.
  std::map<Var, Buffer> arrays;
  definition.value = rewrite(definition.value, [&](const Expr& node) {
    if (!node->var || std::ranges::count(loop.vars, node->var) != 0) return node;
    Buffer& array = arrays[node->var];
    if (!array) array = make_buffer(node->var->name, node->dtype, Space::fragment, tile_shape(store->buffer));
    return load(array, store->indices);
  });
  fragments_[store->buffer] = std::move(definition);
}

void KnownValues::assume_non_negative(const Buffer& fragment) {
  Definition& definition = fragments_[fragment] = unknown(fragment);
  definition.value = ir::apply(Op::abs, {cast(arithmetic_type(fragment->dtype), definition.value)});
  definition.value = cast(fragment->dtype, definition.value);
}

bool KnownValues::is_non_negative(const Buffer& fragment) const {
  const auto found = fragments_.find(fragment);
  return found != fragments_.end() && never_negative(found->second.value);
}

bool KnownValues::is_from_zero_to_one(const Expr& value) const {
  const Expr known = resolved(value);
  return never_negative(known) && never_above_one(known);
}

Expr KnownValues::resolved(const Expr& expr) const {
  return rewrite(expr, [&](const Expr& node) {
    if (const auto variable = variables_.find(node->var); variable != variables_.end()) return variable->second;
    if (node->op == Op::multiply && node->operands[0]->op == Op::constant) return node->operands[1] * node->operands[0];
    if (node->op != Op::load) return node;
    const auto found = fragments_.find(node->buffer);
    if (found == fragments_.end()) return ref(make_var("unknown", node->dtype));
    const auto& [indices, value] = found->second;
    return rewrite(value, [&, &indices = indices](const Expr& part) {
      const auto index = std::ranges::find(indices, part->var);
      return part->var && index != indices.end() ? node->operands[index - indices.begin()] : part;
    });
  });
}

}  // namespace tilejit::passes
