// C = A @ B^T by stream-K, for sizes whose tiles don't fill a whole number of waves. The tiles of the last wave are cut
// along K, so that every SM has the same work. A tile's partial sums are added in f32 and in a fixed order.
//
//   A [M, K]    B [N, K]    C [M, N]    M is dynamic
#pragma once
#include <tilejit/blocks.hpp>

namespace stream_k_gemm {

namespace T = tilejit::lang;

inline void kernel(int N, int K, T::DType dtype, T::DType out_dtype, int tile_m, int tile_n, int tile_k, int stages,
                   int threads) {
  const auto M = T::dynamic("M");
  const T::Tensor A("A", {M, K}, dtype), B("B", {N, K}, dtype), C("C", {M, N}, out_dtype);
  const tilejit::blocks::StreamK stream_k(
      {.m = M, .n = N, .k = K, .tile_m = tile_m, .tile_n = tile_n, .tile_k = tile_k});

  for (const auto& part : stream_k.kernel({.threads = threads, .early_start = true})) {
    const auto a = T::alloc_shared({tile_m, tile_k}, dtype, "a"), b = T::alloc_shared({tile_n, tile_k}, dtype, "b");
    const auto sums = T::alloc_fragment({tile_m, tile_n}, T::f32, "sums");
    T::clear(sums);
    for (auto step : T::Pipelined(part.first_step, part.end_step, {.num_stages = stages})) {
      T::copy(A(part.row, step * tile_k), a);
      T::copy(B(part.column, step * tile_k), b);
      T::gemm(a, b, sums, {.transpose_b = true});
    }
    stream_k.finish(part, sums, [&] { T::copy(sums, C(part.row, part.column)); });
  }
}

}  // namespace stream_k_gemm
