// In libtilejit_runtime alone.
#include "runtime/launch/without_gpu.hpp"

namespace tilejit::detail {

Device open_without_gpu(const Error& cause) {
  fail("tilejit::runtime needs a GPU, and none can be used: {}", cause.what());
}

}  // namespace tilejit::detail
