#pragma once
#include <cstdint>
#include <vector>

namespace tilejit {

/// What generated code may assume about one argument. The defaults describe the fastest case.
struct ViewClass {
  /// The last stride is 1, and the base and other strides are multiples of this many bytes, at most 16.
  /// 0: the last stride is something else.
  std::uint8_t alignment = 16;
  bool wide = false;         ///< Some element's offset from the base, or a stride, doesn't fit in an i32.
  bool mappable = true;      ///< No extent is 0 and every stride is positive and below 2^40 bytes, as TMA needs.
  std::int8_t same_as = -1;  ///< The first earlier argument that is this very view, if any of them is written.
  bool operator==(const ViewClass&) const = default;
};

/// One class for each parameter (the default for a scalar), then one for each workspace.
using Variant = std::vector<ViewClass>;

}  // namespace tilejit
