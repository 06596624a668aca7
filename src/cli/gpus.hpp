#pragma once
#include <string_view>

#include "target/gpu_models.hpp"

namespace tilejit::cli {

/// A name such as "H100 SXM", "h100-sxm" or the driver's "NVIDIA H100 80GB HBM3". Throws for an unknown one.
GpuTraits read_gpu(std::string_view name);

}  // namespace tilejit::cli
