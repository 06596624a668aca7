// Which NVRTC's code the driver loads. A version is 1000 * major + 10 * minor.
#pragma once
#include <optional>

namespace tilejit::cuda {

/// The CUDA version that the system's driver supports, if there is a driver. Doesn't start it.
std::optional<int> driver_version();

/// A driver loads the cubins of its own major version and of earlier ones. True where there is no driver.
bool driver_loads(int compiled_by);

}  // namespace tilejit::cuda
