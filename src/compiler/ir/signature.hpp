#pragma once
#include "compiler/ir/program.hpp"
#include "runtime/artifact/signature.hpp"

namespace tilejit::ir {

Signature signature_of(const Program& program);

/// `expr` as the launcher computes it, or nothing if it needs more than launch-time values and integer arithmetic.
std::optional<Formula> to_formula(const Expr& expr, const Program& program);

}  // namespace tilejit::ir
