#pragma once
#include "compiler/ir/program.hpp"
#include "runtime/artifact/signature.hpp"

namespace tilejit::sim {

/// Runs a traced program on host memory. This defines what the program means.
void interpret(const ir::Program& program, const BoundCall& call);

}  // namespace tilejit::sim
