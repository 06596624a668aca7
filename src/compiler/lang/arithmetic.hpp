// What operators and math functions have in common.
#pragma once
#include <string_view>

#include "compiler/lang/access.hpp"

namespace tilejit::lang {

/// Applies `op` in the operands' common type.
Expr binary(ir::Op op, const Operand& a, const Operand& b);

/// The same for an operation that floats don't have. `name` is its spelling.
Expr integer_binary(ir::Op op, std::string_view name, const Operand& a, const Operand& b);

void require_integers(std::string_view name, const Term& a, const Term& b);

}  // namespace tilejit::lang
