#pragma once
#include <string_view>

namespace tilejit::codegen {

/// The CUDA source of `tj::<name>` for a compute capability. It spells the helpers that it needs with `tj::` too.
std::string_view helper_source(std::string_view name, int capability);

}  // namespace tilejit::codegen
