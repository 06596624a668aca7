#pragma once
#include <cstdint>
#include <string>
#include <string_view>

namespace tilejit {

enum class Feature : std::uint8_t { tma, multicast, wgmma, stmatrix, setmaxnreg };

struct Target {
  std::string name;      ///< As NVRTC spells it: "sm_80", "sm_90a".
  int capability = 0;    ///< 80, 90.
  bool hopper = false;   ///< Uses TMA and wgmma.
  int shared_bytes = 0;  ///< The most that one block may have.

  bool has(Feature /*feature*/) const { return hopper; }

  /// Has clusters, and kernels that start before the last one ends.
  bool has_clusters() const { return capability >= 90; }
};

/// Throws for a name that is no target from sm_80 up.
Target parse_target(std::string_view name);

/// The fastest target for a GPU of this compute capability.
Target best_target(int capability);

/// Whether such a GPU can run a cubin for `target`.
bool runs_on(const Target& target, int capability);

}  // namespace tilejit
