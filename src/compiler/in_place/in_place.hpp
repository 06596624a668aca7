#pragma once
#include <span>
#include <string>

#include "compiler/ir/program.hpp"
#include "runtime/artifact/variant.hpp"

namespace tilejit::passes {

/// Why the traced program can't run with the arguments that this variant makes one view; empty if it can. It can if it
/// gives what separate buffers would:
///
///   1. No element is read through one argument after it was written through another, or while it may be.
///   2. No element is written through both.
///
///   Y(i) = X(i) + 1   ->   ""            Y(j, i) = X(i, j)   ->   "X and Y are the same view, but ..."
///
/// What can't be proved is refused. A tensor that is declared `in_place` is taken on trust.
std::string in_place_refusal(const ir::Program& program, std::span<const ViewClass> variant);

}  // namespace tilejit::passes
