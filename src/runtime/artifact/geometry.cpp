#include "runtime/artifact/geometry.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"

namespace tilejit {
namespace {

constexpr std::int64_t max_i32 = std::numeric_limits<std::int32_t>::max();

/// More elements than any memory holds, and few enough that sums of their bytes can't overflow.
constexpr std::int64_t max_elements = std::int64_t{1} << 52;

bool multiply_within_limit(std::int64_t a, std::int64_t b, std::int64_t& result) {
  return !__builtin_mul_overflow(a, b, &result) && result >= -max_elements && result <= max_elements;
}

}  // namespace

std::string to_string(const Dims& dims) {
  std::string text;
  for (const std::int64_t value : dims) text += fmt::format("{}{}", text.empty() ? "" : ", ", value);
  return '[' + text + ']';
}

std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || extent > max_i32) {
      fail("shape {} has an extent outside 0 to {}; split a long dimension in two.", to_string(shape), max_i32);
    }
    empty |= extent == 0;
    if (extent != 0 && !multiply_within_limit(count, extent, count)) {
      fail("shape {} has more elements than any memory holds.", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

Dims dense_strides(const Dims& shape) {
  element_count(shape);
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(shape[dim], 1);
  }
  return strides;
}

PackedBytes::PackedBytes(DType dtype, const Dims& elements, const Dims& element_strides)
    : shape(elements), strides(element_strides), are_whole(elements.size() > 0) {
  const int count = elements_in_byte(dtype), last = shape.size() - 1;
  for (int dim = 0; dim <= last; ++dim) {
    std::int64_t& divided = dim == last ? shape[dim] : strides[dim];
    are_whole &= dim == last ? divided % count == 0 && strides[dim] == 1 : divided % count == 0 || shape[dim] < 2;
    divided /= count;
  }
}

Reach reach_of(const Dims& shape, const Dims& strides) {
  Reach reach;
  for (int dim = 0; dim < shape.size(); ++dim) {
    std::int64_t offset = 0;
    if (!multiply_within_limit(shape[dim] - 1, strides[dim], offset)) {
      fail("shape {} with strides {} spans more than any memory.", to_string(shape), to_string(strides));
    }
    (offset < 0 ? reach.lowest : reach.highest) += offset;
  }
  return reach;
}

int block_count(const KernelPlan& plan, std::span<const std::int64_t> values) {
  std::int64_t count = 1;
  for (const Formula& formula : plan.grid) {
    const std::int64_t extent = evaluate(formula, values);
    if (extent < 1) return 0;
    count = std::min(count * std::min(extent, max_i32 + 1), max_i32 + 1);
  }
  if (count > max_i32) fail("{}: the grid has more than {} blocks; give each block more work.", plan.symbol, max_i32);
  return static_cast<int>(count);
}

void require_resident(std::string_view kernel, std::int64_t blocks, int resident) {
  if (blocks <= resident) return;
  fail(
      "{} has a grid_barrier, so all of its {} blocks must be resident at once, but there is room for {}. Launch "
      "sm_count() blocks, and loop over the work.",
      kernel, blocks, resident);
}

}  // namespace tilejit
