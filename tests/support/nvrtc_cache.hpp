#pragma once
#include "compiler/nvrtc/nvrtc.hpp"

namespace tilejit::test {

/// NVRTC behind a cache that all test processes share, in the folder that `TILEJIT_TEST_NVRTC_CACHE` names; null if
/// that is unset. Its key is the CUDA source, so unlike tilejit's own cache it outlasts an edit to the compiler.
const cuda::Nvrtc* cached_nvrtc();

}  // namespace tilejit::test
