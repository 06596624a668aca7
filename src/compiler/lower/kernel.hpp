#pragma once
#include "compiler/analysis/schedule.hpp"

namespace tilejit::lower {

/// Lowers a kernel's finished groups.
thread::Kernel lower_kernel(const std::vector<passes::Schedule>& groups, const ir::Program& program);

}  // namespace tilejit::lower
