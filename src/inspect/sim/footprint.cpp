#include "inspect/sim/footprint.hpp"

#include <algorithm>
#include <cstdlib>

namespace tilejit::sim {

Footprint::Footprint(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides, int element_bytes) {
  if (std::ranges::find(shape, 0) != shape.end()) return;
  std::vector<Dimension> rising;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    const std::int64_t stride = strides[dim] * element_bytes;
    if (shape[dim] > 1) rising.push_back({shape[dim], std::abs(stride)});
    first_ += std::min<std::int64_t>((shape[dim] - 1) * stride, 0);
  }
  std::ranges::sort(rising, {}, &Dimension::stride);

  run_ = span_ = element_bytes;
  for (const Dimension& dimension : rising) {
    const std::int64_t reach = (dimension.extent - 1) * dimension.stride;
    if (dimensions_.empty() && dimension.stride <= run_) {
      run_ += reach;
    } else {
      interleaved_ = interleaved_ || dimension.stride < span_;
      dimensions_.insert(dimensions_.begin(), dimension);
    }
    span_ += reach;
  }
}

bool Footprint::contains(std::int64_t offset, std::int64_t bytes) const {
  if (offset < first_ || offset > first_ + span_ - bytes) return false;
  if (interleaved_) return true;
  std::int64_t rest = offset - first_;
  for (const Dimension& dimension : dimensions_) {
    if (rest / dimension.stride >= dimension.extent) return false;
    rest %= dimension.stride;
  }
  const std::int64_t room = run_ - rest;
  return room >= bytes || (room > 0 && contains(offset + room, bytes - room));
}

}  // namespace tilejit::sim
