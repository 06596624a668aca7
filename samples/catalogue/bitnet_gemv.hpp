// A linear layer of BitNet b1.58 while it decodes: 8-bit activations, and ternary weights in 2 bits each.
//
//   X [tokens, K] i8, W [N, K] i2  ->  Y [tokens, N] i32 = X @ W^T
//
// The time goes to reading W. Tensor cores multiply faster than it arrives even when seven of their eight columns are
// padding, so up to eight tokens cost the same as one. K is a multiple of 4.
#pragma once
#include <tilejit/lang.hpp>

namespace bitnet_gemv {

namespace T = tilejit::lang;

constexpr int tile_tokens = 8;

inline void kernel(int N, int K, int tile_n, int tile_k, int stages, int threads) {
  const auto tokens = T::dynamic("tokens");
  const T::Tensor X("X", {tokens, K}, T::i8), W("W", {N, K}, T::i2), Y("Y", {tokens, N}, T::i32);

  const T::KernelOptions options{.threads = threads, .early_start = true};
  for (auto [column, row] : T::Kernel(T::ceildiv(N, tile_n), T::ceildiv(tokens, tile_tokens), options)) {
    const auto x = T::alloc_shared({tile_tokens, tile_k}, T::i8, "x");
    const auto w = T::alloc_shared({tile_n, tile_k}, T::i2, "w");
    const auto sums = T::alloc_fragment({tile_tokens, tile_n}, T::i32, "sums");
    T::clear(sums);
    for (auto k : T::Pipelined(T::ceildiv(K, tile_k), {.num_stages = stages})) {
      T::copy(X(row * tile_tokens, k * tile_k), x);
      T::copy(W(column * tile_n, k * tile_k), w);
      T::gemm(x, w, sums, {.transpose_b = true});
    }
    T::copy(sums, Y(row * tile_tokens, column * tile_n));
  }
}

}  // namespace bitnet_gemv
