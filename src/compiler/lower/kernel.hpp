#pragma once
#include "compiler/passes/schedule.hpp"

namespace tilejit::lower {

/// Lowers a kernel's finished roles, with a producer warp beside each one that has rings.
thread::Kernel lower_kernel(const std::vector<passes::Schedule>& roles, const ir::Program& program);

}  // namespace tilejit::lower
