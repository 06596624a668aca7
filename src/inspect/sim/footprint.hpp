#pragma once
#include <cstdint>
#include <span>
#include <vector>

namespace tilejit::sim {

/// The set of bytes that a strided view covers, as offsets from its pointer.
class Footprint {
 public:
  Footprint() = default;
  Footprint(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides, int element_bytes);

  /// Exact, except that the gaps of a view whose rows interleave count as part of it.
  bool contains(std::int64_t offset, std::int64_t bytes) const;

  /// From the lowest byte to the highest.
  std::int64_t span() const { return span_; }

 private:
  struct Dimension {
    std::int64_t extent;
    std::int64_t stride;
  };

  std::int64_t first_ = 0;
  std::int64_t span_ = 0;
  std::int64_t run_ = 0;               ///< Bytes in each contiguous piece.
  std::vector<Dimension> dimensions_;  ///< How the pieces repeat, by falling positive stride.
  bool interleaved_ = false;
};

}  // namespace tilejit::sim
