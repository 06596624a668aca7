#include "compiler/nvrtc/versions.hpp"

#include "base/environment.hpp"
#include "base/error.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "runtime/driver/compile_scope.hpp"
#include "runtime/driver/driver.hpp"

namespace tilejit::cuda {

std::optional<int> driver_version() {
  const CompileScope scope;  // A forked child must not inherit a library that is half loaded.
  try {
    int version = 0;
    return driver().version(&version) == Status::success && version > 0 ? std::optional(version) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool driver_loads(int compiled_by) { return compiled_by / 1000 <= driver_version().value_or(compiled_by) / 1000; }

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
