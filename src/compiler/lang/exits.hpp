#pragma once
#include "compiler/lang/scope.hpp"

namespace tilejit::lang {

/// The body of a scope that can be left early, with all that follows an exit under a branch. So the passes see only
/// loops and branches.
///
///   a; if c: goes_on = false; b   ->   if goes_on: a; if c: goes_on = false; else: b
ir::Block with_exits(const ir::Block& body, const Scope& scope);

}  // namespace tilejit::lang
