#pragma once
#include <optional>
#include <string>
#include <string_view>

#include "target/features.hpp"

#include "base/math.hpp"

namespace tilejit {

/// Of one SM.
struct SmLimits {
  int warps = 0;
  int blocks = 0;
};

/// What one SM does in a clock, roughly. They guide choices, and no result depends on them.
struct SmRates {
  int tensor_flops = 0;       ///< On dense 16-bit operands, with the fastest instruction that tilejit has for it.
  int multiply_adds = 0;      ///< In f32.
  int special_functions = 0;  ///< Such as exp2.
};

/// An architecture, and the features that code for it uses.
struct Target {
  std::string name;    ///< "sm_80", "sm_90a", "sm_90+tma".
  int capability = 0;  ///< 80, 90.
  Features features;
  int shared_bytes = 0;  ///< The most that one block may have.
  SmLimits limits;
  SmRates rates;

  bool has(Feature feature) const { return features.contains({feature}); }
  bool has_clusters() const { return has(Feature::clusters); }

  /// The blocks of so many bytes that an SM's shared memory holds. The driver keeps some for each.
  std::int64_t blocks_of(std::int64_t bytes) const {
    constexpr int reserved = 1024, step = 128;
    return (shared_bytes + reserved) / round_up<std::int64_t>(bytes + reserved, step);
  }

  /// As NVRTC spells it: the name without its options.
  std::string architecture() const { return name.substr(0, name.find('+')); }

  /// Whether its code runs on this one capability alone.
  bool is_specific() const { return architecture().ends_with('a'); }
};

/// Reads an architecture from sm_80 up, and options that switch features on: "sm_90+tma". Throws for anything
/// else. The result's name has its options in a fixed order, and none that adds nothing.
Target parse_target(std::string_view name);

/// The fastest target for a GPU of this compute capability.
Target best_target(int capability);

/// Whether such a GPU can run a cubin for `target`.
bool runs_on(const Target& target, int capability);

}  // namespace tilejit
