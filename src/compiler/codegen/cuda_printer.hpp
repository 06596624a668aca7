#pragma once
#include <string>

#include "compiler/thread/module.hpp"

namespace tilejit::codegen {

/// One header-free translation unit with the module's kernels and the PTX wrappers that they use.
std::string print_cuda(const thread::Module& module);

}  // namespace tilejit::codegen
