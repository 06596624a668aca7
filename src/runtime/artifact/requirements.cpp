#include "runtime/artifact/requirements.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "target/target.hpp"

namespace tilejit {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

int shared_bytes_needed(const Artifact& artifact) {
  int bytes = 0;
  for (const KernelPlan& plan : artifact.kernels) bytes = std::max(bytes, plan.shared_bytes);
  return bytes;
}

std::string lack_of_room(const Artifact& artifact, int capability) {
  const Target own = best_target(capability);
  const int needed = shared_bytes_needed(artifact);
  if (needed <= own.shared_bytes) return "";
  return fmt::format("its code for {} needs {} bytes of shared memory, and an {} GPU has {}; compile it for {}",
                     artifact.target, with_commas(needed), own.name, with_commas(own.shared_bytes), own.name);
}

}  // namespace tilejit
