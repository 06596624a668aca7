// Integer arithmetic on the two or four narrow lanes of a register at once.
#pragma once
#include "compiler/ir/expr.hpp"

namespace tilejit::lower {

/// The u32 word that holds this lane's 8- or 16-bit value beside its neighbours'. Null unless it unpacks small fields,
/// and no lane could carry into the next. Any lane must be able to evaluate it for the others.
///
///   u16(byte >> 4 * lane & 15 | 0x6400)   ->   (byte | byte << 12) & 0x000f000f | 0x64006400
ir::Expr word_holding(const ir::Expr& value, const ir::Var& lane);

}  // namespace tilejit::lower
