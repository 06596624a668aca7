// A 2D convolution as an implicit GEMM.
//
//   X [images, height, width, channels], Filters [size, size, channels, features]
//   Y [images * out_height * out_width, features], all in f16
//
// Each output pixel is a row of the GEMM, and its window of X lies along K. That matrix is only a view: its tiles are
// gathered from X as they are loaded, with zeros in the padding.
#pragma once
#include <stdexcept>
#include <tilejit/lang.hpp>

namespace convolution {

namespace T = tilejit::lang;

inline void kernel(int images, int height, int width, int channels, int features, int size, int stride, int padding,
                   int dilation, int tile_m, int tile_n, int tile_k, int stages, int threads, int teams, int cluster) {
  const int reach = dilation * (size - 1) + 1;
  if (stride < 1 || reach > height + 2 * padding || reach > width + 2 * padding)
    throw std::invalid_argument("convolution: the stride must be positive, and the window must fit the padded image");
  const int out_height = (height + 2 * padding - reach) / stride + 1;
  const int out_width = (width + 2 * padding - reach) / stride + 1;
  const int M = images * out_height * out_width, K = size * size * channels;

  const T::Tensor X("X", {images, height, width, channels}, T::f16);
  const T::Tensor Filters("Filters", {size, size, channels, features}, T::f16);
  const T::Tensor Y("Y", {M, features}, T::f16);
  const auto Windows =
      T::im2col(X, {.height = size, .width = size, .stride = stride, .padding = padding, .dilation = dilation});
  const auto Weights = T::reshape(Filters, {K, features});

  const int rows = cluster * T::ceildiv(M, cluster * tile_m);  // a cluster loads its tile of the weights once
  const T::KernelOptions options{.threads = threads, .cluster = cluster, .teams = teams};
  for (auto [row, column] : T::Persistent(rows, T::ceildiv(features, tile_n), options)) {
    const auto windows = T::alloc_shared({tile_m, tile_k}, T::f16, "windows");
    const auto weights = T::alloc_shared({tile_k, tile_n}, T::f16, "weights");
    const auto sums = T::alloc_fragment({tile_m, tile_n}, T::f32, "sums");
    T::clear(sums);
    for (auto k : T::Pipelined(T::ceildiv(K, tile_k), {.num_stages = stages})) {
      T::copy(Windows(row * tile_m, k * tile_k), windows);
      T::copy(Weights(k * tile_k, column * tile_n), weights);
      T::gemm(windows, weights, sums);
    }
    T::copy(sums, Y(row * tile_m, column * tile_n));
  }
}

}  // namespace convolution
