#pragma once
#include "compiler/ir/program.hpp"

namespace tilejit::ir {

/// Checks a traced program against what ir/statements.hpp and ir/program.hpp promise. The tracer has already refused
/// the user's mistakes, so a failure here is an internal error.
void verify(const Program& program);

}  // namespace tilejit::ir
