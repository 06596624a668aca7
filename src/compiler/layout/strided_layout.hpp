// Where a tile's elements lie, in general: the shape:stride layouts of CuTe, with an optional swizzle.
//
// Each coordinate is read as a mixed-radix number, least significant digit first, and each digit (a mode) has a stride.
// A 32 x 32 tile of 16 x 16 blocks, each stored row by row, the blocks going down and then across:
//
//   rows: (16, stride 16) (2, stride 256)   columns: (16, stride 1) (2, stride 512)
//
// Element (17, 3) has the digits 1, 1 and 3, 0, so its offset is 16 + 256 + 3.
#pragma once
#include <string>
#include <string_view>
#include <vector>

namespace tilejit::layout {

struct Mode {
  int extent;
  int stride;
};

/// Bits [base, base + bits) of an offset are XORed with those `shift` places higher.
struct BitSwizzle {
  int bits = 0;
  int base = 0;
  int shift = 0;
};

/// Strides and offsets count elements.
struct StridedLayout {
  std::vector<std::vector<Mode>> dims;
  BitSwizzle swizzle;
};

/// A layout is checked and drawn by enumeration, so it has at most this many elements.
inline constexpr int max_elements = 1 << 20;

/// `Index` is `int`, or the compiler's expressions.
template <class Index>
Index offset_of(const StridedLayout& layout, const std::vector<Index>& element) {
  Index offset = element.front() * 0;
  for (std::size_t dim = 0; dim < element.size(); ++dim) {
    int weight = 1;
    for (const auto& [extent, stride] : layout.dims[dim]) {
      offset = offset + element[dim] / weight % extent * stride;
      weight *= extent;
    }
  }
  const auto [bits, base, shift] = layout.swizzle;
  return bits == 0 ? offset : offset ^ (offset / (1 << (base + shift)) % (1 << bits) * (1 << base));
}

std::vector<int> shape_of(const StridedLayout& layout);

/// The coordinates of the element that comes at `index` in row-major order, and the reverse.
std::vector<int> element_at(const std::vector<int>& shape, int index);
int index_of(const std::vector<int>& shape, const std::vector<int>& element);

/// The offsets of all elements, in row-major order.
std::vector<int> offsets_of(const StridedLayout& layout);

/// The elements of storage that it needs, gaps included.
int span_of(const StridedLayout& layout);

/// The longest runs along the last dimension that are contiguous and aligned to their length.
int contiguous_run(const StridedLayout& layout);

/// Why this is no layout, or nothing if it is one.
std::string find_defect(const StridedLayout& layout);

/// Names two elements that have one offset, or nothing if there are none.
std::string find_overlap(const StridedLayout& layout);

/// Repeats `atom` over the last dimensions of `shape`, which it divides. `order` has the fastest dimension first.
StridedLayout tiled(const StridedLayout& atom, const std::vector<int>& shape, const std::vector<int>& order);

/// "Sw<3,3,3> o ((8,2),64):((64,512),1)".
std::string to_string(const StridedLayout& layout);

/// The reverse, which also takes what CuTe prints. Throws, saying where the text goes wrong.
StridedLayout parse_strided_layout(std::string_view text);

}  // namespace tilejit::layout
