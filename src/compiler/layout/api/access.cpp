#include "compiler/layout/api/access.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tilejit/lang/escape.hpp>

#include "base/error.hpp"

namespace tilejit::detail {

layout::FragmentLayout with_digits(const Coordinates& shape, const lang::FragmentLayout& digits) {
  static_assert(lang::replicated == layout::replicated);
  const auto converted = [](const std::vector<lang::Digit>& given) {
    std::vector<layout::Digit> result;
    for (const auto [extent, dim, stride] : given)
      result.push_back({extent, dim, dim == lang::replicated ? 0 : stride});
    return result;
  };
  return {shape, converted(digits.threads), converted(digits.registers)};
}

void check_shape(const Coordinates& shape) {
  std::int64_t elements = shape.empty() ? 0 : 1;
  for (const int extent : shape) elements = std::clamp<std::int64_t>(elements * extent, 0, layout::max_elements + 1);
  if (elements < 1 || elements > layout::max_elements) {
    fail("a layout can't have the shape [{}]; it needs from 1 to {} elements.", fmt::join(shape, ", "),
         layout::max_elements);
  }
}

void check_element(const Coordinates& element, const Coordinates& shape) {
  if (!std::ranges::equal(element, shape, [](int index, int extent) { return index >= 0 && index < extent; })) {
    fail("({}) is no element of a {} tile.", fmt::join(element, ", "), fmt::join(shape, "x"));
  }
}

void check_thread(int thread, const layout::FragmentLayout& layout) {
  const int threads = layout::slot_count(layout.threads);
  if (thread < 0 || thread >= threads) fail("there is no thread {}; this layout has 0 to {}.", thread, threads - 1);
}

}  // namespace tilejit::detail
