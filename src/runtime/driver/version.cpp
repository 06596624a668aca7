#include "runtime/driver/version.hpp"

#include "base/error.hpp"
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

}  // namespace tilejit::cuda
