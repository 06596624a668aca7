#pragma once
#include <span>

#include "compiler/lower/runs.hpp"
#include "compiler/lower/scalar.hpp"

namespace tilejit::lower {

/// Lowers `body` for each value of `lane`, which numbers a thread's neighbouring iterations. Loads that are contiguous
/// along it move in front of that loop and stores and atomic additions behind it, as wide accesses. Those among
/// `aligned` have been found to suit their width.
///
///   for lane: Y(i + lane) = 2 * X(i + lane)   ->   x = X(i ...); for lane: y[lane] = 2 * x[lane]; Y(i ...) = y
void lower_lanes(Context& context, ScalarLowering& scalar, const Var& lane, const ir::Block& body,
                 std::span<const Run> aligned);

}  // namespace tilejit::lower
