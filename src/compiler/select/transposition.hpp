#pragma once
#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

/// Statements that write the transpose of `source`, a matrix in a tile, to the whole of the shared tile `target`.
/// Its extents are multiples of 8. Any fragment that they use gets its layout in `schedule`.
ir::Block transposition(const ir::Region& source, const ir::Buffer& target, const Location& where, Schedule& schedule);

}  // namespace tilejit::passes
