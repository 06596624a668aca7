// What compiled code needs of the machine that runs it, beyond its target.
#pragma once
#include <string>

#include "runtime/artifact/artifact.hpp"

namespace tilejit {

/// "12.8" for 12080. NVRTC and the driver number their versions alike.
std::string version_text(int version);

/// The most that one of its blocks takes. A GPU may run code for a target that has more: an A10 runs sm_80.
int shared_bytes_needed(const Artifact& artifact);

/// Why a GPU of this compute capability has no room for the code, and the remedy; empty if it has.
std::string lack_of_room(const Artifact& artifact, int capability);

}  // namespace tilejit
