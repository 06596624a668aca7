#include "runtime/artifact/classify.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/math.hpp"
#include "runtime/artifact/geometry.hpp"

namespace tilejit {
namespace {

constexpr int best_alignment = 16;
constexpr int map_stride_bits = 40;

/// 1 for the last dimension. Else positive, aligned for every dtype, narrow, and as long as a row where that allows.
std::int64_t tidy_stride(const Dims& shape, int dim) {
  const int last = shape.size() - 1;
  return dim == last ? 1 : round_up<std::int64_t>(std::clamp<std::int64_t>(shape[last], 1, 1 << 30), best_alignment);
}

std::uint8_t alignment_of(const void* data, std::uint64_t stride_bytes) {
  const std::uint64_t bits = reinterpret_cast<std::uintptr_t>(data) | stride_bytes | best_alignment;
  return static_cast<std::uint8_t>(bits & -bits);
}

[[gnu::cold]] ViewClass bind_empty_view(const Dims& shape, BoundArgument& bound) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    bound.shape[static_cast<std::size_t>(dim)] = shape[dim];
    bound.strides[static_cast<std::size_t>(dim)] = tidy_stride(shape, dim);
  }
  bound.bounds = {};
  bound.row_major = true;
  return {.alignment = alignment_of(bound.data, 0), .mappable = false};
}

[[gnu::cold]] ViewClass bind_packed_view(void* data, const PackedBytes& bytes, BoundArgument& bound) {
  return bind_view(data, DType::u8, bytes.shape, bytes.strides, bound);
}

ViewClass default_class(const ParameterSpec& spec) {
  if (spec.is_scalar) return {};
  Dims shape;
  for (const Formula& extent : spec.shape) {
    const bool dynamic = std::ranges::count(extent.steps, Formula::Code::value, &Formula::Step::code) > 0;
    shape.push_back(dynamic ? best_alignment * elements_in_byte(spec.dtype) : evaluate(extent, {}));
  }
  BoundArgument bound;
  ViewClass result = bind_view(nullptr, spec.dtype, shape, dense_strides(shape), bound);
  result.alignment = static_cast<std::uint8_t>(std::clamp<int>(spec.alignment, result.alignment, best_alignment));
  return result;
}

}  // namespace

ViewClass bind_view(void* data, DType dtype, const Dims& shape, const Dims& strides, BoundArgument& bound) {
  if (is_packed(dtype)) return bind_packed_view(data, {dtype, shape, strides}, bound);
  bound.data = data;
  bound.scalar = 0;
  const int last = shape.size() - 1;
  // Unsigned, since nobody has checked an empty view's strides. A stride below 1 sets the top bit of `any_stride`.
  std::uint64_t span = 0, room = ~std::uint64_t{0}, any_stride = 0, outer_strides = 0, inner_stride = 0;
  bool row_major = true;
  for (int dim = 0; dim <= last; ++dim) {
    const std::int64_t extent = shape[dim];
    std::int64_t stride = strides[dim];
    if (extent < 2) [[unlikely]] {
      if (extent == 0) return bind_empty_view(shape, bound);
      stride = tidy_stride(shape, dim);
    }
    bound.shape[static_cast<std::size_t>(dim)] = extent;
    bound.strides[static_cast<std::size_t>(dim)] = stride;
    outer_strides |= inner_stride;
    inner_stride = static_cast<std::uint64_t>(stride);
    any_stride |= inner_stride | (inner_stride - 1);
    if (extent < 2) continue;
    const std::uint64_t step = stride < 0 ? -inner_stride : inner_stride;
    span += static_cast<std::uint64_t>(extent - 1) * step;
    row_major &= step != 0 && static_cast<std::uint64_t>(extent) * step <= room;
    room = step;
  }
  const int shift = std::countr_zero(static_cast<unsigned>(size_of(dtype)));
  const bool mappable = any_stride >> (map_stride_bits - shift) == 0;
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  bound.bounds = {mappable ? address : address - std::min(address, span << shift), address + ((span + 1) << shift)};
  bound.row_major = row_major;
  return {.alignment = inner_stride == 1 || last < 0 ? alignment_of(data, outer_strides << shift) : std::uint8_t{0},
          .wide = span > std::numeric_limits<std::int32_t>::max(),
          .mappable = mappable};
}

bool same_view(const ParameterSpec& spec, const BoundArgument& a, const ParameterSpec& other, const BoundArgument& b) {
  if (a.data != b.data || spec.is_scalar || other.is_scalar || spec.dtype != other.dtype) return false;
  const std::size_t rank = spec.shape.size();
  const auto shape = std::span(a.shape).first(rank);
  return std::ranges::equal(shape, std::span(b.shape).first(other.shape.size())) &&
         std::ranges::equal(std::span(a.strides).first(rank), std::span(b.strides).first(rank)) &&
         std::ranges::count(shape, 0) == 0;
}

void mark_same_views(const Signature& signature, std::span<const BoundArgument> arguments,
                     std::span<ViewClass> classes) {
  const auto& specs = signature.parameters;
  const auto same = [&](std::size_t a, std::size_t b) {
    return same_view(specs[a], arguments[a], specs[b], arguments[b]);
  };
  for (std::size_t later = 1; later < specs.size(); ++later) {
    std::size_t first = 0;
    while (first < later && !same(first, later)) ++first;
    if (first == later) continue;
    for (std::size_t member = first; member < specs.size(); ++member) {
      if (specs[member].written && same(first, member)) classes[later].same_as = static_cast<std::int8_t>(first);
    }
  }
}

Variant default_variant(const Signature& signature) {
  Variant variant;
  for (const ParameterSpec& spec : signature.parameters) variant.push_back(default_class(spec));
  for (const ParameterSpec& spec : signature.workspaces) variant.push_back(default_class(spec));
  return variant;
}

}  // namespace tilejit
