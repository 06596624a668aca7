// A GEMM of 8-bit activations and 4-bit weights, on the integer tensor cores.
//
//   A [M, K] i8, W [N, K] i4  ->  C [M, N] i32 = A @ W^T
//
// The weights stay packed as far as shared memory, and `gemm` widens them in registers. Each is widened once for every
// `tile_m` rows, so tall tiles are the fast ones. K is even.
#pragma once
#include <tilejit/lang.hpp>

namespace w4a8_gemm {

namespace T = tilejit::lang;

inline void kernel(int N, int K, int tile_m, int tile_n, int tile_k, int stages, int threads, int cluster) {
  const auto M = T::dynamic("M");
  const T::Tensor A("A", {M, K}, T::i8), W("W", {N, K}, T::i4), C("C", {M, N}, T::i32);
  const int columns = cluster * T::ceildiv(N, cluster * tile_n);  // a cluster loads its tile of A once

  for (auto [column, row] : T::Persistent(columns, T::ceildiv(M, tile_m), {.threads = threads, .cluster = cluster})) {
    const auto a = T::alloc_shared({tile_m, tile_k}, T::i8, "a"), w = T::alloc_shared({tile_n, tile_k}, T::i4, "w");
    const auto sums = T::alloc_fragment({tile_m, tile_n}, T::i32, "sums");
    T::clear(sums);
    for (auto k : T::Pipelined(T::ceildiv(K, tile_k), {.num_stages = stages})) {
      T::copy(A(row * tile_m, k * tile_k), a);
      T::copy(W(column * tile_n, k * tile_k), w);
      T::gemm(a, w, sums, {.transpose_b = true});
    }
    T::copy(sums, C(row * tile_m, column * tile_n));
  }
}

}  // namespace w4a8_gemm
