#include "compiler/layout/strided_layout.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/math.hpp"

namespace tilejit::layout {
namespace {

constexpr int offset_bits = 27;  // so that offsets in bytes fit in an int too

std::int64_t unswizzled_span(const StridedLayout& layout) {
  std::int64_t span = 1;
  for (const std::vector<Mode>& modes : layout.dims) {
    for (const auto& [extent, stride] : modes) span += std::int64_t{extent - 1} * stride;
  }
  return span;
}

std::string spell(const StridedLayout& layout, int Mode::*member) {
  std::vector<std::string> dims;
  for (const std::vector<Mode>& modes : layout.dims) {
    std::vector<int> numbers;
    for (const Mode& mode : modes) numbers.push_back(mode.*member);
    dims.push_back(numbers.size() == 1 ? std::to_string(numbers[0]) : fmt::format("({})", fmt::join(numbers, ",")));
  }
  return fmt::format("({})", fmt::join(dims, ","));
}

}  // namespace

std::vector<int> shape_of(const StridedLayout& layout) {
  std::vector<int> shape;
  for (const std::vector<Mode>& modes : layout.dims) {
    shape.push_back(1);
    for (const Mode& mode : modes) shape.back() *= mode.extent;
  }
  return shape;
}

std::vector<int> element_at(const std::vector<int>& shape, int index) {
  std::vector<int> element(shape.size());
  for (int dim = count_of(shape) - 1; dim >= 0; --dim) {
    element[dim] = index % shape[dim];
    index /= shape[dim];
  }
  return element;
}

int index_of(const std::vector<int>& shape, const std::vector<int>& element) {
  int index = 0;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) index = index * shape[dim] + element[dim];
  return index;
}

std::vector<int> offsets_of(const StridedLayout& layout) {
  const std::vector<int> shape = shape_of(layout);
  std::vector<int> offsets(product(shape));
  for (int index = 0; index < count_of(offsets); ++index) offsets[index] = offset_of(layout, element_at(shape, index));
  return offsets;
}

int span_of(const StridedLayout& layout) {
  const BitSwizzle& swizzle = layout.swizzle;
  return round_up(static_cast<int>(unswizzled_span(layout)), swizzle.bits > 0 ? 1 << (swizzle.base + swizzle.bits) : 1);
}

int contiguous_run(const StridedLayout& layout) {
  int run = 1;
  int alignment = layout.swizzle.bits > 0 ? 1 << layout.swizzle.base : 0;
  for (const std::vector<Mode>& modes : layout.dims) {
    bool extends_run = &modes == &layout.dims.back();
    for (const auto& [extent, stride] : modes) {
      if (extent == 1) continue;
      extends_run = extends_run && stride == run;
      if (extends_run) {
        run *= extent;
      } else {
        alignment = std::gcd(alignment, stride);
      }
    }
  }
  return std::gcd(run, alignment);
}

std::string find_defect(const StridedLayout& layout) {
  if (layout.dims.empty()) return "it has no dimensions";
  std::int64_t elements = 1;
  for (const std::vector<Mode>& modes : layout.dims) {
    for (const auto& [extent, stride] : modes) {
      if (extent < 1) return fmt::format("it has an extent of {}", extent);
      if (stride < 0) return fmt::format("it has a stride of {}", stride);
      elements *= extent;
      if (elements > max_elements) return fmt::format("it has more than {} elements", max_elements);
    }
  }
  if (unswizzled_span(layout) > 1 << offset_bits) return fmt::format("its offsets reach past 2^{}", offset_bits);
  const auto [bits, base, shift] = layout.swizzle;
  if (bits < 0 || base < 0 || shift < bits || std::int64_t{bits} + base + shift > offset_bits) {
    return fmt::format("a swizzle needs 0 <= bits <= shift and 0 <= base, within {} bits in all", offset_bits);
  }
  return {};
}

std::string find_overlap(const StridedLayout& layout) {
  const std::vector<int> offsets = offsets_of(layout);
  std::vector<int> indices(offsets.size());
  std::iota(indices.begin(), indices.end(), 0);
  const auto offset_at = [&](int index) { return offsets[index]; };
  std::ranges::stable_sort(indices, {}, offset_at);
  const auto twin = std::ranges::adjacent_find(indices, {}, offset_at);
  if (twin == indices.end()) return {};
  const std::vector<int> shape = shape_of(layout);
  return fmt::format("elements ({}) and ({}) both lie at offset {}", fmt::join(element_at(shape, twin[0]), ", "),
                     fmt::join(element_at(shape, twin[1]), ", "), offsets[*twin]);
}

StridedLayout tiled(const StridedLayout& atom, const std::vector<int>& shape, const std::vector<int>& order) {
  StridedLayout result = atom;
  result.dims.insert(result.dims.begin(), shape.size() - atom.dims.size(), std::vector<Mode>{});
  const std::vector<int> covered = shape_of(result);
  std::int64_t stride = unswizzled_span(atom);
  for (const int dim : order) {
    const int copies = shape[dim] / covered[dim];
    // A stride that is cut short here is still one that `find_defect` refuses.
    stride = std::min<std::int64_t>(stride, 1 << offset_bits);
    if (copies > 1 || result.dims[dim].empty()) result.dims[dim].push_back({copies, static_cast<int>(stride)});
    stride *= copies;
  }
  return result;
}

std::string to_string(const StridedLayout& layout) {
  const auto [bits, base, shift] = layout.swizzle;
  return fmt::format("{}{}:{}", bits > 0 ? fmt::format("Sw<{},{},{}> o ", bits, base, shift) : "",
                     spell(layout, &Mode::extent), spell(layout, &Mode::stride));
}

}  // namespace tilejit::layout
