// How to launch compiled kernels. The driver and the simulator both follow it.
#pragma once
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/artifact/formula.hpp"

namespace tilejit {

/// A tiled tensor map over a whole argument, with the argument's rank. What lies outside reads as zero.
struct TensorMapRecipe {
  int argument = 0;
  int element_bytes = 0;
  std::vector<int> box;   ///< Innermost first.
  int swizzle_bytes = 0;  ///< 0, 32, 64 or 128.
  bool operator==(const TensorMapRecipe&) const = default;
};

/// Where one parameter of a CUDA kernel comes from. Values are little-endian,
/// so the low bytes of a 64-bit value serve for a narrower parameter.
struct KernelParameter {
  enum class Kind : std::uint8_t {
    pointer,     ///< The data of argument `index`.
    stride,      ///< Stride `dim` of argument `index`.
    extent,      ///< Extent `dim` of argument `index`.
    scalar,      ///< Scalar argument `index`.
    value,       ///< Launch-time value `index`.
    tensor_map,  ///< The map of recipe `index`, by value.
  };
  Kind kind;
  int index = 0;
  int dim = 0;
};

inline constexpr int max_kernel_parameters = 256;
inline constexpr int max_tensor_maps = 16;

/// The grid and the block are one-dimensional.
struct KernelPlan {
  std::string symbol;
  /// The product is the number of blocks, which must fit in an i32. Nothing is launched if any is below 1.
  std::vector<Formula> grid;
  bool persistent = false;  ///< Launch no more blocks than can be resident at once; any number from 1 up is right.
  int threads = 0;
  int shared_bytes = 0;
  std::vector<KernelParameter> parameters;
  std::vector<TensorMapRecipe> tensor_maps;
  int cluster = 1;  ///< Blocks in a row that run together, as the code declares. It divides every launch's blocks.
  bool early_start = false;  ///< Launch with programmatic stream serialisation.
  bool cooperative = false;  ///< The blocks wait for each other, so all must be resident at once.
};

}  // namespace tilejit
