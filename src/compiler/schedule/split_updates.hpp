#pragma once
#include "compiler/ir/program.hpp"

namespace tilejit::passes {

/// Splits each loop that updates several fragments where its statements would wait for different GEMMs.
ir::Block with_updates_split(const ir::Block& iteration);

}  // namespace tilejit::passes
