#pragma once
#include <functional>
#include <optional>

#include "compiler/ir/program.hpp"

namespace tilejit::passes {

using Pick = std::function<std::optional<ir::Stmt>(const ir::Stmt&)>;

/// Keeps what `pick` returns for the statements it wants, whole, inside the loops and branches around them, with the
/// `Let`s that all of those need.
ir::Block slice(const ir::Block& block, const Pick& pick);

/// Also keeps the stores to the variables that it reads, so that another group can run it with variables of its own.
ir::Block slice_with_variables(const ir::Block& block, const Pick& pick);

ir::Block without_unused_lets(const ir::Block& block);

}  // namespace tilejit::passes
