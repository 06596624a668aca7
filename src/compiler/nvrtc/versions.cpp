#include "compiler/nvrtc/versions.hpp"

#include "base/environment.hpp"
#include "base/error.hpp"
#include "compiler/nvrtc/nvrtc.hpp"

namespace tilejit::cuda {

std::optional<int> available_nvrtc() {
  try {
    return nvrtc_version();
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<int> chosen_nvrtc() { return environment("TILEJIT_NVRTC").empty() ? std::nullopt : available_nvrtc(); }

bool should_recompile(int compiled_by) {
  return (driver_loads(compiled_by) ? chosen_nvrtc() : available_nvrtc()).value_or(compiled_by) != compiled_by;
}

}  // namespace tilejit::cuda
