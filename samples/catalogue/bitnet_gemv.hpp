// A linear layer of BitNet b1.58 while it decodes: 8-bit activations, and ternary weights in 2 bits each.
//
//   X [tokens, K] i8, W [N, ceildiv(K, 512) * 32] u32  ->  Y [tokens, N] i32 = X @ weights^T
//
// A row's weights come in groups of 512. Weight 128 * p + j of a group is in bits 2p and 2p + 1 of its byte j, in two's
// complement. So a shift and a mask turn a word into four neighbouring i8, each 64 times its weight. In the natural
// order of an i2 tensor, widening the weights would take longer than reading them.
//
// Tensor cores keep up with memory even when seven of their eight columns are padding, so a tile has eight tokens.
#pragma once
#include <stdexcept>
#include <tilejit/lang.hpp>

namespace bitnet_gemv {

namespace T = tilejit::lang;

constexpr int tile_tokens = 8, group = 512, group_bytes = group / 4, group_words = group_bytes / 4;

inline void kernel(int N, int K, int tile_n, int stages, int threads) {
  if (K >= 1 << 17) throw std::invalid_argument("bitnet_gemv: K must be less than 131,072, or the sums may overflow");
  const auto tokens = T::dynamic("tokens");
  const int groups = T::ceildiv(K, group);
  const T::Tensor X("X", {tokens, K}, T::i8), W("W", {N, groups * group_words}, T::u32), Y("Y", {tokens, N}, T::i32);

  const T::KernelOptions options{.threads = threads, .order = T::BlockOrder::linear, .early_start = true};
  for (auto [column, row] : T::Kernel(T::ceildiv(N, tile_n), T::ceildiv(tokens, tile_tokens), options)) {
    const auto x = T::alloc_shared({tile_tokens, group}, T::i8, "x");
    const auto w = T::alloc_shared({tile_n, group_words}, T::u32, "w");
    const auto words = T::alloc_fragment({tile_n, group_words}, T::u32, "words");
    const auto sums = T::alloc_fragment({tile_n, tile_tokens}, T::i32, "sums");
    T::clear(sums);
    for (auto g : T::Pipelined(groups, {.num_stages = stages})) {
      T::copy(X(row * tile_tokens, g * group), x);
      T::copy(W(column * tile_n, g * group_words), w);
      T::copy(w, words);
      for (int p = 0; p < 4; ++p) {
        const auto plane = T::alloc_fragment({tile_n, group_words}, T::u32, "plane");
        for (auto [i, j] : T::Parallel(tile_n, group_words)) plane(i, j) = (words(i, j) << (6 - 2 * p)) & 0xC0C0C0C0U;
        const auto part = x(T::all, T::slice(p * group_bytes, group_bytes));
        T::gemm(T::reinterpret(T::i8, plane), part, sums, {.transpose_b = true});
      }
    }
    for (auto [i, t] : T::Parallel(tile_n, tile_tokens))
      Y(row * tile_tokens + t, column * tile_n + i) = sums(i, t) >> 6;
  }
}

}  // namespace bitnet_gemv
