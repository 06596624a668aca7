#pragma once
#include <algorithm>
#include <bit>
#include <cmath>
#include <tilejit/lang.hpp>

#include "sampling/host/parameters.hpp"

namespace tilejit::kernels {

namespace T = lang;

/// A row of logits in groups of neighbours. Each group's largest logit tells which groups a filter can skip.
struct TokenGroups {
  static constexpr int lanes = 16;  ///< The threads that share a group.

  explicit TokenGroups(int vocabulary)
      : size(static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(T::ceildiv(vocabulary, 2048), 128))))),
        count(T::ceildiv(vocabulary, size)),
        threads(std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(count))) * lanes / 2, 128, 512)) {}

  /// The groups of a tile in a block of so many threads.
  int together(int block_threads) const { return block_threads / lanes * (size == 128 ? 2 : 1); }

  /// The layout is fixed, so that the order of a sum doesn't depend on how the logits are aligned.
  T::Tile alloc(int block_threads, std::string_view name) const {
    constexpr int group = 0, token = 1, run = 8;
    const int sharers = block_threads / lanes;
    T::Tile tile = T::alloc_fragment({together(block_threads), size}, T::f32, name);
    T::annotate_layout(tile, {.threads = {{lanes, token, run}, {sharers, group, 1}},
                              .registers = {{run, token, 1},
                                            {size / (run * lanes), token, run * lanes},
                                            {together(block_threads) / sharers, group, sharers}}});
    return tile;
  }

  int size, count;
  int threads;  ///< Of a block that takes a whole row.
};

inline T::Tensor declare_logits(const Logits& logits) {
  return {"logits", {T::dynamic("rows"), logits.vocabulary}, logits.dtype, {.outside = -INFINITY}};
}

}  // namespace tilejit::kernels
