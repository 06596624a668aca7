#pragma once
#include <functional>
#include <optional>

#include "compiler/ir/program.hpp"

namespace tilejit::passes {

/// Keeps what `pick` returns for the statements it wants, whole, inside the loops and branches around them, with the
/// `Let`s that all of those need.
ir::Block slice(const ir::Block& block, const std::function<std::optional<ir::Stmt>(const ir::Stmt&)>& pick);

ir::Block without_unused_lets(const ir::Block& block);

}  // namespace tilejit::passes
