#pragma once
#include <functional>
#include <string>

#include "compiler/ir/program.hpp"

namespace tilejit::lang {

/// Runs `function` on this thread and returns the verified program that it recorded.
ir::Program trace(std::string name, const std::function<void()>& function);

}  // namespace tilejit::lang
