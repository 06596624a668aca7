// What a function takes, and what a call gave it.
#pragma once
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "runtime/artifact/formula.hpp"

namespace tilejit {

inline constexpr int max_rank = 8;
inline constexpr int max_parameters = 64;  ///< Workspaces included.
inline constexpr int max_dynamics = 32;

struct ParameterSpec {
  std::string name;
  DType dtype = DType::f32;
  bool is_scalar = false;
  std::vector<Formula> shape;
  bool read = false;
  bool written = false;
  int alignment = 0;  ///< Declared by the user, like the rest: a view that falls short is an error.
  bool contiguous = false;
  bool exclusive = false;
};

/// A grid's first extent, and the cluster that must divide it.
struct ClusteredExtent {
  Formula extent;
  int cluster = 1;
};

/// Launch-time values are numbered: the dynamic extents, then one for each parameter (an integer scalar's value, else
/// 0), then the device's number of SMs.
struct Signature {
  std::string name;
  std::vector<std::string> dynamics;
  std::vector<ParameterSpec> parameters;
  std::vector<ParameterSpec> workspaces;  ///< Dense, and aligned to 256 bytes.
  std::vector<ClusteredExtent> clustered;
};

/// Addresses that hold all of a view, and perhaps more. Both are 0 if it has no elements.
struct AddressRange {
  std::uintptr_t first;
  std::uintptr_t end;
  bool meets(const AddressRange& other) const { return first < other.end && other.first < end; }
};

/// Of a packed tensor, it describes the bytes.
struct BoundArgument {
  void* data;
  Bits scalar;
  std::array<std::int64_t, max_rank> shape;
  std::array<std::int64_t, max_rank> strides;  ///< In elements. A dimension of extent 1 has a tidy stride.
  AddressRange bounds;
  bool row_major;  ///< Each stride steps over all that the later dimensions span, so no two elements can share a place.
};

/// A call whose arguments have been checked.
struct BoundCall {
  std::span<const BoundArgument> arguments;  ///< The parameters, then the workspaces.
  std::span<const std::int64_t> values;      ///< The launch-time values.
};

}  // namespace tilejit
