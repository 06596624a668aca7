// Which NVRTC's code may be used here. A version is 1000 * major + 10 * minor.
#pragma once
#include <optional>

namespace tilejit::cuda {

/// The CUDA version that the system's driver supports, if there is a driver. Doesn't start it.
std::optional<int> driver_version();

/// A driver loads the cubins of its own major version and of earlier ones. True where there is no driver.
bool driver_loads(int compiled_by);

/// That of the NVRTC that compiles here, if one can be loaded.
std::optional<int> available_nvrtc();

/// The same, but only if the user has chosen it in `TILEJIT_NVRTC`.
std::optional<int> chosen_nvrtc();

/// Whether stored code gives way to a new compile: the user has chosen another NVRTC, or the driver can't load this
/// one's code and there is another. Only in those two cases is NVRTC loaded.
bool should_recompile(int compiled_by);

}  // namespace tilejit::cuda
