// Which NVRTC compiles here, and whose stored code gives way to it.
#pragma once
#include <optional>

#include "runtime/driver/version.hpp"

namespace tilejit::cuda {

/// That of the NVRTC that compiles here, if one can be loaded.
std::optional<int> available_nvrtc();

/// The same, but only if the user has chosen it in `TILEJIT_NVRTC`.
std::optional<int> chosen_nvrtc();

/// Whether stored code gives way to a new compile: the user has chosen another NVRTC, or the driver can't load this
/// one's code and there is another. Only in those two cases is NVRTC loaded.
bool should_recompile(int compiled_by);

}  // namespace tilejit::cuda
