#pragma once
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// The loop's body, in which the exponent of an online softmax takes one multiply-add for each score.
///
/// Fused, `x * c - shift` at the largest score would be the shift's rounding error instead of 0. That is harmless while
/// the shift is small. Rows with a large one are shifted beforehand, in a branch that this emits:
///
///   y(i, j) = exp2(x(i, j) * c - shift(i))   ->   t = x
///                                                 if any shift is large: t(i, j) = large(i) ? exponent / c : t(i, j)
///                                                 y(i, j) = exp2(fma(t(i, j), c, large(i) ? 0 : -shift(i)))
ir::Block fuse_exponent(Context& context, const ir::Parallel& loop);

}  // namespace tilejit::lower
