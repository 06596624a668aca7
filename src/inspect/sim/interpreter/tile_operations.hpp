#pragma once
#include "inspect/sim/interpreter/context.hpp"

namespace tilejit::sim {

Runner compile(const ir::Copy& copy, Context& context);

/// Takes any `ir::TileOperation`.
Runner compile_tile_operation(const ir::Stmt& stmt, Context& context);

}  // namespace tilejit::sim
