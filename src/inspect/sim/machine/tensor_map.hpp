#pragma once
#include <cstdint>
#include <span>
#include <vector>

#include "inspect/sim/arguments.hpp"
#include "runtime/artifact/launch_plan.hpp"

namespace tilejit::sim {

/// Where TMA and wgmma find the byte at `address` of a tile whose swizzle is `width` bytes wide (0 for none).
constexpr std::int64_t swizzle(std::int64_t address, int width) {
  return width == 0 ? address : address ^ (((address >> 7) & (width / 16 - 1)) << 4);
}

class TensorMap {
 public:
  /// Throws for what the driver would refuse to encode.
  TensorMap(const TensorMapRecipe& recipe, Argument& argument);

  /// A box is made of 16-byte chunks, dense and innermost first before they are swizzled.
  static constexpr int chunk_bytes = 16;

  struct Chunk {
    std::int64_t offset = 0;  ///< Bytes from the argument's pointer.
    int bytes = 0;            ///< How many of its leading bytes lie in the tensor.
  };

  std::vector<Chunk> chunks(std::span<const std::int64_t> coordinates) const;

  Argument& argument() const { return *argument_; }
  int swizzle_bytes() const { return recipe_->swizzle_bytes; }
  int box_bytes() const;

 private:
  const TensorMapRecipe* recipe_;
  Argument* argument_;
};

}  // namespace tilejit::sim
