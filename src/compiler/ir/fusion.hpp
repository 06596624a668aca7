// Which multiplications and additions round once. The CUDA compiler is left no choice, so a GPU rounds as the simulator
// does.
#pragma once
#include "compiler/ir/program.hpp"

namespace tilejit::ir {

///   a * b + c   ->   fma(a, b, c)
///
/// A difference stays as it is, and so does the outermost sum in an exponent. Fused, `s * scale - top * scale` at
/// s = top would be the second product's rounding error instead of 0, and its exponential anything from 0 to infinity.
Block fuse_multiply_adds(const Block& block);

///   exp2(s * scale - top * scale)   ->   exp2((s - top) * scale)
///
/// That saves a product, and keeps what large products would round away. Any other node comes back as it is.
Expr factor_exponent(const Expr& node);

}  // namespace tilejit::ir
