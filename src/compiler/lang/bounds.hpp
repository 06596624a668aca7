// Finds the accesses outside a tile that are provable while tracing. The simulator finds the rest.
#pragma once
#include "compiler/lang/scope.hpp"

namespace tilejit::lang {

/// Throws if the statement, standing in `scope`, leaves a tile.
///
/// The proof is a witness: first or last values of the loop variables at which every condition around the access holds
/// and the index is outside. Where a condition or a loop's count is unknown, the index must be outside for every value.
void check_tile_accesses(const ir::Stmt& stmt, const Scope& scope);

/// The same for a region that a loop is about to spell out.
void check_tile_region(const ir::Region& region, const Scope& scope, Location where);

/// Throws the fault, or leaves it with the innermost loop: a `Break` that is yet to be traced may come before it.
void report_unless_left(const Scope& scope, const Error& fault);

}  // namespace tilejit::lang
