#pragma once
#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

/// Where the loop's own `Parallel` loops fill `operands`, has the few values that they read from tensors, such as
/// scales, loaded into registers an iteration ahead. The first loads go to `before`.
///
///   for k: parallel i, j: w(i, j) = f(S(i, k))
///     ->   next = S(:, 0); for k: s = next; next = S(:, k + 1); parallel i, j: w(i, j) = f(s(i))
void load_ahead(ir::For& loop, const ir::BufferSet& operands, const ir::BufferSet& changing, ir::Block& before);

}  // namespace tilejit::passes
