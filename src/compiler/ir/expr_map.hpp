// A map whose keys are expressions, compared by structure.
#pragma once
#include <unordered_map>

#include "compiler/ir/expr.hpp"

namespace tilejit::ir {

struct StructuralHash {
  std::size_t operator()(const Expr& expr) const {
    const std::hash<const void*> address;
    std::size_t hash =
        static_cast<std::size_t>(expr->op) + expr->bits + address(expr->var.get()) + address(expr->buffer.get());
    for (const Expr& operand : expr->operands) hash = (hash ^ (hash >> 29)) * 0x9e3779b97f4a7c15 + (*this)(operand);
    return hash;
  }
};

struct StructuralEqual {
  bool operator()(const Expr& a, const Expr& b) const { return same(a, b); }
};

/// Its order depends on addresses, so never iterate over one to generate code.
template <class Value>
using ExprMap = std::unordered_map<Expr, Value, StructuralHash, StructuralEqual>;

}  // namespace tilejit::ir
