// How messages name things.
#pragma once
#include <string>
#include <vector>

#include "compiler/ir/statements.hpp"

namespace tilejit::lang {

/// "128x64".
std::string describe(const std::vector<int>& shape);

/// "shared0 (128x64 f16, gemm.cpp:12)", with the place where it was declared.
std::string describe(const ir::Buffer& buffer);

}  // namespace tilejit::lang
