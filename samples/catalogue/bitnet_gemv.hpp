// A linear layer of BitNet b1.58 while it decodes: 8-bit activations, and ternary weights in 2 bits each.
//
//   X [tokens, K] i8, W [N, ceildiv(K, 512) * 32] u32  ->  Y [tokens, N] i32 = X @ weights^T
//
// A row's weights come in groups of 512. Weight 128 * p + j of a group is in bits 2p and 2p + 1 of its byte j, in two's
// complement. So a shift and a mask turn a word into four neighbouring i8, each 64 times its weight.
//
// The layer takes a few microseconds, so latency decides: with a stage for each group, a block asks for all of its
// weights at once, before the previous kernel ends. So no kernel that may still be running may write W.
#pragma once
#include <stdexcept>
#include <tilejit/lang.hpp>

namespace bitnet_gemv {

namespace T = tilejit::lang;

constexpr int group = 512, group_words = group / 16;

inline void kernel(int N, int K, int rows, int stages, int threads) {
  if (K >= 1 << 17) throw std::invalid_argument("bitnet_gemv: K must be less than 131,072, or the sums may overflow");
  const auto tokens = T::dynamic("tokens");
  const int groups = T::ceildiv(K, group);
  const T::Tensor X("X", {tokens, K}, T::i8), W("W", {N, groups * group_words}, T::u32, {.constant = true});
  const T::Tensor Y("Y", {tokens, N}, T::i32);

  const T::KernelOptions options{.threads = threads, .order = T::BlockOrder::linear, .early_start = true};
  for (auto [token, block] : T::Kernel(tokens, T::ceildiv(N, rows), options)) {
    const auto x = T::alloc_shared({group}, T::i8, "x"), w = T::alloc_shared({rows, group_words}, T::u32, "w");
    const auto parts = T::alloc_fragment({rows, group_words}, T::i32, "parts");
    const auto sums = T::alloc_fragment({rows}, T::i32, "sums");
    const auto fours = T::reinterpret(T::u32, x);
    T::clear(parts);
    for (auto g : T::Pipelined(groups, {.num_stages = stages})) {
      T::copy(W(block * rows, g * group_words), w);
      T::copy(X(token, g * group), x);
      for (auto [i, j] : T::Parallel(rows, group_words)) {
        auto sum = T::alloc_var(T::i32, parts(i, j));
        for (int p = 0; p < 4; ++p) sum += T::dot4((w(i, j) << (6 - 2 * p)) & 0xC0C0C0C0U, fours(p * group_words + j));
        parts(i, j) = sum;
      }
    }
    T::reduce_sum(parts, sums);
    for (auto i : T::Parallel(rows)) Y(token, block * rows + i) = sums(i) >> 6;
  }
}

}  // namespace bitnet_gemv
