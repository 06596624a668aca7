#pragma once

#include <set>
#include <span>
#include <string>

#include "compiler/thread/module.hpp"
#include "runtime/artifact/variant.hpp"

namespace tilejit::fuzz {

/// The lowerings and the instruction forms that a compiled program holds, such as "lowering: TMA load".
std::set<std::string> features_of(const thread::Module& module, std::span<const ViewClass> variant);

}  // namespace tilejit::fuzz
