// f16 and bf16 arithmetic that gives the same bits two elements at a time.
#pragma once
#include <optional>

#include "compiler/ir/expr.hpp"

namespace tilejit::lower {

/// A sum, difference or product of two 16-bit floats, made in f32 and rounded back. f32 has over twice their digits, so
/// rounding twice changes nothing. Or a bf16 multiply-add that gives the product of a small integer and an f16.
struct PairOperation {
  ir::Op op;
  ir::Expr left;
  ir::Expr right;
  ir::Expr addend;
};
std::optional<PairOperation> as_pair_operation(const ir::Expr& value);

/// The same value, as such operations where that is exact. Small integers and 4-bit floats are then decoded by placing
/// their bits, in place of a conversion for each.
///
///   f16(f32(code - 8) * f32(scale))   ->   (f16 with the bits 0x6400 | code, less 1032) * scale
ir::Expr with_pair_operations(const ir::Expr& value);

}  // namespace tilejit::lower
