#pragma once
#include <string>
#include <vector>

#include "runtime/artifact/launch_plan.hpp"
#include "runtime/artifact/signature.hpp"

namespace tilejit {

/// One function, compiled for one variant and target. Launching it needs nothing else.
struct Artifact {
  Signature signature;
  std::string target;
  std::string cubin;
  std::vector<KernelPlan> kernels;  ///< Launched in order.
  int nvrtc_version = 0;            ///< 1000 * major + 10 * minor, as CUDA counts.
  std::string log;                  ///< From NVRTC and ptxas.
  std::string label;                ///< The name and parameters that it was first compiled for.
};

}  // namespace tilejit
