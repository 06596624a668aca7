// Arithmetic on shapes and strides.
#pragma once
#include <cstdint>
#include <string>
#include <tilejit/dims.hpp>
#include <tilejit/dtype.hpp>

#include "runtime/artifact/launch_plan.hpp"

namespace tilejit {

/// Of every array and workspace, in bytes.
inline constexpr int allocation_alignment = 256;

/// "[4, 64]".
std::string to_string(const Dims& dims);

/// Throws unless every extent is from 0 to 2^31 - 1 and the element count is far from overflowing.
std::int64_t element_count(const Dims& shape);

/// Of a dense tensor.
inline std::size_t byte_count(const Dims& shape, DType dtype) {
  return static_cast<std::size_t>(bytes_for(dtype, element_count(shape)));
}

Dims dense_strides(const Dims& shape);

/// The shape and strides of the bytes that hold a view of a packed dtype.
struct PackedBytes {
  PackedBytes(DType dtype, const Dims& elements, const Dims& element_strides);

  Dims shape;
  Dims strides;
  bool are_whole = true;  ///< False if a row is strided, or starts or ends within a byte.
};

inline constexpr const char* packing_fault =
    "has a packed dtype, so its rows must be contiguous and fill whole bytes; pad its last extent";

/// The offsets from a view's base, in elements, of the first and the last one in memory.
struct Reach {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

/// Of a view that has elements. Throws if no memory could be that large.
Reach reach_of(const Dims& shape, const Dims& strides);

/// How many blocks the grid has; 0 if there is nothing to launch. Throws if there are too many.
int block_count(const KernelPlan& plan, std::span<const std::int64_t> values);

/// Throws if a kernel with a grid barrier has more blocks than can be resident.
void require_resident(std::string_view kernel, std::int64_t blocks, int resident);

}  // namespace tilejit
