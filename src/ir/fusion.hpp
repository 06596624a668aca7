#pragma once
#include "ir/program.hpp"

namespace tilejit::ir {

/// Decides which multiplications and additions round once. Every device runs the result and fuses nothing further, so
/// the CPU devices round as a GPU does.
///
///   a * b + c   ->   fma(a, b, c)
///
/// A difference stays as it is, and so does the outermost sum in an exponent. Fused, `s * scale - top * scale` at
/// s = top would be the second product's rounding error instead of 0, and its exponential anything from 0 to infinity.
Block fuse_multiply_adds(const Block& block);

}  // namespace tilejit::ir
