#pragma once
#include "compiler/ir/expr.hpp"

namespace tilejit::ir {

/// What a cast, a reinterpretation or an operation from `Op::add` on gives; a unary one ignores `b`.
/// Integers wrap, and an integer division by zero gives an unspecified value.
Bits evaluate(Op op, DType result, DType operand, Bits a, Bits b);

/// What `Op::fma` gives.
Bits evaluate_fma(DType dtype, Bits a, Bits b, Bits c);

}  // namespace tilejit::ir
