#pragma once
#include "compiler/lang/scope.hpp"

namespace tilejit::lang {

/// If the kernel that was traced in `scope` has roles, checks how they fit together and gives it their threads.
void finish_roles(const Scope& scope, const std::vector<ir::Channel>& channels, ir::Kernel& kernel);

}  // namespace tilejit::lang
