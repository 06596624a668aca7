#include "runtime/launch/without_gpu.hpp"

#include "base/log.hpp"

namespace tilejit::detail {

Device open_without_gpu(const Error& cause) {
  log(LogLevel::warning, fmt::format("using the simulator, sim:sm_90a, because no GPU can be used: {}", cause.what()));
  return Device::open("sim:sm_90a");
}

}  // namespace tilejit::detail
