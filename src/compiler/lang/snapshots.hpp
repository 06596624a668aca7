#pragma once
#include "compiler/lang/scope.hpp"

namespace tilejit::lang {

/// The statements of a finished kernel. A load stays inline unless a write to its buffer can run between the read and a
/// use, over a loop's back edge too; then it becomes a `Let` at the read. So does a large expression, if it is used.
///
///   x = A(0); A(0) = A(1); A(1) = x   ->   let old = A[0]; A[0] = A[1]; A[1] = old
ir::Block build_block(const Scope& kernel, const Snapshots& snapshots, const WriteTimes& writes);

}  // namespace tilejit::lang
