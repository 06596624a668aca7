// The fast Walsh-Hadamard transform of each row, which QuaRot and QuIP# use to spread outliers before they quantize.
//
//   X [rows, size]  ->  Y [rows, size] = scale * X @ H, where H(i, j) = (-1)^popcount(i & j)
//
// There is one butterfly for each bit of the column, in any order. A thread holds 32 elements, which differ in five
// bits, so those five butterflies stay in its registers. Three layouts cover all the bits. The one with the lowest bits
// comes second, so that the two which touch the tensors are coalesced.
//
// `size` is a power of two up to 32,768. A block takes 32 * threads elements: one row, or several short ones.
#pragma once
#include <bit>
#include <stdexcept>
#include <tilejit/lang.hpp>

namespace hadamard {

namespace T = tilejit::lang;

constexpr int held = 32;

/// Each thread's elements are `stride` apart.
inline T::Tile alloc_strided(int threads, int stride) {
  T::Tile tile = T::alloc_fragment({held * threads}, T::f32);
  T::annotate_layout(
      tile, {.threads = {{stride, 0, 1}, {threads / stride, 0, held * stride}}, .registers = {{held, 0, stride}}});
  return tile;
}

inline void kernel(int size, float scale, T::DType dtype, int threads) {
  const int tile = held * threads;
  if (!std::has_single_bit(static_cast<unsigned>(size)) || tile % size != 0 || !std::has_single_bit(1U * threads))
    throw std::invalid_argument("hadamard: size and threads must be powers of two, and size at most 32 * threads");
  const auto rows = T::dynamic("rows");
  const T::Tensor X("X", {rows, size}, dtype), Y("Y", {rows, size}, dtype);

  for (auto block : T::Kernel(T::ceildiv(rows, tile / size), {.threads = threads})) {
    const auto first = block * (tile / size);
    int bits_left = size - 1;
    const auto transform = [&](const T::Tile& x, int stride) {
      const auto y = alloc_strided(threads, stride);
      for (int d = stride; d < held * stride; d *= 2) {
        if ((bits_left & d) == 0) continue;
        bits_left -= d;
        for (auto i : T::Parallel(tile)) y(i) = T::select((i & d) == 0, x(i) + x(i ^ d), x(i ^ d) - x(i));
        T::copy(y, x);
      }
    };
    const auto lines = T::alloc_shared({threads, held + 1}, T::f32, "lines");  // padded, against bank conflicts
    const auto exchange = [&](const T::Tile& from, const T::Tile& to) {
      for (auto i : T::Parallel(tile)) lines(i / held, i % held) = from(i);
      for (auto i : T::Parallel(tile)) to(i) = lines(i / held, i % held);
    };

    const auto high = alloc_strided(threads, threads), low = alloc_strided(threads, 1);
    const auto middle = alloc_strided(threads, held);
    for (auto i : T::Parallel(tile)) high(i) = X(first + i / size, i % size);
    transform(high, threads);
    exchange(high, low);
    transform(low, 1);
    exchange(low, middle);
    transform(middle, held);
    for (auto i : T::Parallel(tile)) Y(first + i / size, i % size) = middle(i) * scale;
  }
}

}  // namespace hadamard
