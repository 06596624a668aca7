#include "compiler/layout/shared_layout.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/math.hpp"

namespace tilejit::layout {

int SharedLayout::alignment() const {
  constexpr int tma_alignment = 128;
  return std::max(tma_alignment, 8 * swizzle_bytes());
}

std::int64_t SharedLayout::slot_bytes() const {
  const std::int64_t dense = (irregular ? span_of(*irregular) : product(shape)) * element_bytes;
  return slots == 0 ? dense : round_up<std::int64_t>(dense, alignment());
}

std::int64_t SharedLayout::bytes() const { return slot_bytes() * std::max(slots, 1); }

SharedLayout row_major(const std::vector<int>& shape, int element_bytes) {
  return {shape, element_bytes, shape.back() * element_bytes, false};
}

SharedLayout paneled(const std::vector<int>& shape, int element_bytes, int panel_bytes) {
  return {shape, element_bytes, panel_bytes, panel_bytes > 16};
}

int widest_panel(const std::vector<int>& shape, int element_bytes) {
  const SharedLayout tile = row_major(shape, element_bytes);
  const int width = std::gcd(tile.row_bytes(), 128);
  return tile.rows() % 8 == 0 && width >= 16 ? width : 0;
}

StridedLayout as_strided(const SharedLayout& layout) {
  if (layout.irregular) return *layout.irregular;
  const int columns = layout.panel_bytes / layout.element_bytes;
  const int rank = count_of(layout.shape);
  StridedLayout result{.dims = std::vector<std::vector<Mode>>(rank)};
  int stride = 1;
  const auto add = [&](int dim, int extent) {
    result.dims[dim].push_back({extent, stride});
    stride *= extent;
  };
  add(rank - 1, columns);
  if (rank > 1) add(rank - 2, layout.rows());
  if (columns < layout.shape.back()) add(rank - 1, layout.shape.back() / columns);
  for (int dim = rank - 3; dim >= 0; --dim) add(dim, layout.shape[dim]);
  // The number of a 16-byte chunk in its row is XORed with that of the 128 bytes that it lies in.
  const auto log2 = [](int power) { return std::countr_zero(static_cast<unsigned>(power)); };
  if (layout.swizzled)
    result.swizzle = {log2(layout.panel_bytes / 16), log2(16 / layout.element_bytes), log2(128 / 16)};
  return result;
}

SharedLayout as_shared(const StridedLayout& layout, int element_bytes) {
  const std::vector<int> shape = shape_of(layout);
  std::vector<SharedLayout> candidates{row_major(shape, element_bytes)};
  for (int panel = 16; panel <= widest_panel(shape, element_bytes); panel *= 2) {
    candidates.push_back(paneled(shape, element_bytes, panel));
    candidates.push_back({shape, element_bytes, panel, false});
  }
  const std::vector<int> offsets = offsets_of(layout);
  for (const SharedLayout& candidate : candidates) {
    if (offsets_of(as_strided(candidate)) == offsets) return candidate;
  }
  return {.shape = shape,
          .element_bytes = element_bytes,
          .panel_bytes = contiguous_run(layout) * element_bytes,
          .irregular = layout};
}

}  // namespace tilejit::layout
