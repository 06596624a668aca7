// The work that a group's first warpgroup does alone.
#pragma once
#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

/// Whether the other warpgroups skip the statement, which is no loop or branch.
bool is_solo(const ir::Stmt& stmt, const Schedule& schedule);

/// What those run in place of the block.
ir::Block without_solo_work(const ir::Block& block, const Schedule& schedule);

}  // namespace tilejit::passes
