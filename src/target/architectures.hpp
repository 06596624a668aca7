// What each architecture has. A feature moves from `optional` to `standard` once it has run on a GPU.
#pragma once
#include "target/target.hpp"

namespace tilejit {

struct Architecture {
  int capability;
  Features standard;
  Features specific;  ///< What the suffix "a" adds.
  Features optional;  ///< What options may add.
  int shared_kib;     ///< An SM's shared memory, less the 1 KiB that the driver keeps for each block.
  SmLimits limits;
  SmRates rates;
  bool is_tegra = false;  ///< Shares no cubins with the other GPUs of its family.
};

/// The row of this capability, or else the nearest before it. `capability` is at least 80.
const Architecture& architecture_of(int capability);

}  // namespace tilejit
