// Dropout with Philox random numbers.
//
//   X [count] bf16, seed and subsequence u64  ->  Y [count] bf16 = 0 with probability p, and else X / (1 - p)
//
// Element i's fate depends only on the seed, the subsequence and i. So no mask is stored: the backward pass is this
// kernel on the gradient. Give each layer and step a subsequence of its own.
#pragma once
#include <cstdint>
#include <stdexcept>
#include <tilejit/lang.hpp>

namespace dropout {

namespace T = tilejit::lang;

inline void kernel(double p, int tile, int threads) {
  if (!(p >= 0 && p < 1)) throw std::invalid_argument("dropout: p must be at least 0 and less than 1");
  const auto count = T::dynamic("count");
  const T::Tensor X("X", {count}, T::bf16);
  const T::Scalar seed("seed", T::u64), subsequence("subsequence", T::u64);
  const T::Tensor Y("Y", {count}, T::bf16);
  const auto threshold = static_cast<std::uint32_t>(p * 0x1p32);
  const auto scale = static_cast<float>(1 / (1 - p));

  for (auto block : T::Kernel(T::ceildiv(count, tile), {.threads = threads})) {
    const auto x = T::alloc_fragment({tile}, T::bf16, "x");
    const auto first = block * tile;
    T::copy(X(first), x);
    for (auto i : T::Parallel(tile))
      x(i) = T::select(T::random_bits(seed, subsequence, first + i) < threshold, 0, x(i) * scale);
    T::copy(x, Y(first));
  }
}

}  // namespace dropout
