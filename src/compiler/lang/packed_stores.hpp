#pragma once
#include "compiler/lang/tracer.hpp"

namespace tilejit::lang {

/// Gives one iteration all the elements of a byte, wherever a `Parallel` loop stores packed ones. The same goes for any
/// view that is narrower than its memory. Throws if no index of the loop runs through whole bytes.
///
///   parallel j in 64: w(j) = f(j)   ->   parallel j in 32: bytes(j) = f(2 j) | f(2 j + 1) << 4
ir::Block join_packed_stores(const ir::Block& body, const Tracer& tracer);

}  // namespace tilejit::lang
