#pragma once
#include <string_view>

#include "target/features.hpp"

namespace tilejit::codegen {

/// The CUDA source of `tj::<name>` for a target with these features. It spells the helpers that it needs with `tj::`
/// too.
std::string_view helper_source(std::string_view name, Features features);

}  // namespace tilejit::codegen
