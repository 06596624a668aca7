#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/math.hpp"
#include "compiler/layout/api/access.hpp"
#include "compiler/layout/shared_layout.hpp"

namespace tilejit {
namespace {

using detail::LayoutAccess;

MemoryLayout checked(layout::StridedLayout layout) {
  if (const std::string defect = layout::find_defect(layout); !defect.empty()) fail("this is no layout: {}.", defect);
  return LayoutAccess::make<MemoryLayout>(std::move(layout));
}

}  // namespace

MemoryLayout MemoryLayout::strided(const Coordinates& shape, const std::vector<int>& strides) {
  if (shape.size() != strides.size()) {
    fail("a layout needs a stride for each of its {} dimensions, but has {}.", shape.size(), strides.size());
  }
  layout::StridedLayout layout;
  for (const int extent : shape) layout.dims.push_back({{extent, strides[layout.dims.size()]}});
  return checked(std::move(layout));
}

MemoryLayout MemoryLayout::row_major(const Coordinates& shape) {
  detail::check_shape(shape);
  return checked(layout::as_strided(layout::row_major(shape, 1)));
}

MemoryLayout MemoryLayout::parse(std::string_view text) { return checked(layout::parse_strided_layout(text)); }

MemoryLayout MemoryLayout::swizzle_atom(int bytes, DType dtype) {
  if (bytes != 16 && bytes != 32 && bytes != 64 && bytes != 128) {
    fail("there is no swizzle atom of {} bytes. Use 128, 64 or 32, or 16 for no swizzle.", bytes);
  }
  return checked(layout::as_strided(layout::paneled({8, bytes / size_of(dtype)}, size_of(dtype), bytes)));
}

MemoryLayout MemoryLayout::swizzled(Swizzle swizzle) const {
  return checked({state_->value.dims, {swizzle.bits, swizzle.base, swizzle.shift}});
}

Coordinates MemoryLayout::shape() const { return layout::shape_of(state_->value); }

Swizzle MemoryLayout::swizzle() const {
  const auto [bits, base, shift] = state_->value.swizzle;
  return {bits, base, shift};
}

int MemoryLayout::offset(const Coordinates& element) const {
  detail::check_element(element, shape());
  return layout::offset_of(state_->value, element);
}

std::string MemoryLayout::to_string() const { return layout::to_string(state_->value); }

bool MemoryLayout::operator==(const MemoryLayout& other) const {
  return shape() == other.shape() && layout::offsets_of(state_->value) == layout::offsets_of(other.state_->value);
}

MemoryLayout tile_to_shape(const MemoryLayout& atom, const Coordinates& shape, const std::vector<int>& order) {
  detail::check_shape(shape);
  const Coordinates unit = atom.shape();
  const int leading = count_of(shape) - count_of(unit);
  if (leading < 0 ||
      !std::equal(unit.begin(), unit.end(), shape.begin() + leading, [](int a, int b) { return b % a == 0; })) {
    fail("tile_to_shape: copies of a {} atom can't cover {}; its extents must divide the last ones of the shape.",
         fmt::join(unit, "x"), fmt::join(shape, "x"));
  }
  // The atom's dimensions, and then the others from the innermost out.
  std::vector<int> usual(shape.size());
  std::iota(usual.begin(), usual.end() - leading, leading);
  std::iota(usual.rbegin(), usual.rbegin() + leading, 0);
  if (!order.empty() && !std::ranges::is_permutation(order, usual)) {
    fail("tile_to_shape: the order [{}] must name each of the dimensions 0 to {} once.", fmt::join(order, ", "),
         shape.size() - 1);
  }
  return checked(layout::tiled(LayoutAccess::of(atom), shape, order.empty() ? usual : order));
}

}  // namespace tilejit
