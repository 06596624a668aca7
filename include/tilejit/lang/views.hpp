// Other ways to see a tensor or a tile. A view names the same memory, and can be used wherever that can.
#pragma once
#include <tilejit/lang/buffer.hpp>
#include <vector>

namespace tilejit::lang {

/// The same elements in row-major order. The shapes' products must be provably equal.
Buffer reshape(const Buffer& buffer, const Extents& shape, detail::Location where = detail::Location::current());
Tile reshape(const Tile& tile, const Extents& shape, detail::Location where = detail::Location::current());

/// Dimension d of the view is dimension `order[d]` of the buffer.
Buffer permute(const Buffer& buffer, const std::vector<int>& order,
               detail::Location where = detail::Location::current());
Tile permute(const Tile& tile, const std::vector<int>& order, detail::Location where = detail::Location::current());

/// Swaps the last two dimensions.
Buffer transpose(const Buffer& buffer, detail::Location where = detail::Location::current());
Tile transpose(const Tile& tile, detail::Location where = detail::Location::current());

/// The same bits as another dtype. The last extent scales, and the first of several narrow elements is in the low bits.
Buffer reinterpret(DType dtype, const Buffer& buffer, detail::Location where = detail::Location::current());
Tile reinterpret(DType dtype, const Tile& tile, detail::Location where = detail::Location::current());

struct ConvolutionWindow {
  int height = 1;
  int width = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
};

/// The left operand of a convolution as a GEMM. `images` is [N, H, W, C], and the view, which can only be read, is
/// [N * OH * OW, height * width * C].
Buffer im2col(const Buffer& images, const ConvolutionWindow& window,
              detail::Location where = detail::Location::current());

/// As a subscript: the positions that a one-dimensional region of integers holds. They are read where the result is
/// used.
Slice gather(const Region& indices, detail::Location where = detail::Location::current());

struct PointerOptions {
  int alignment = 0;  ///< Bytes that the address and each row's size are a multiple of. Wide accesses need 16.
};

/// A dense tensor at an address that the kernel has loaded; its extents may be loaded too. It must not overlap anything
/// else that the kernel touches, unless both are only read. A null address reads as zeros, and drops writes.
Buffer tensor_at(const Operand& address, const Extents& shape, DType dtype, PointerOptions options = {},
                 std::string_view name = {});

}  // namespace tilejit::lang
