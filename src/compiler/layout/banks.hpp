// What a warp's access to shared memory costs.
//
// Shared memory has 32 banks of 4-byte words, and serves one word of each in a wavefront. A warp is served in groups of
// lanes that ask for 128 bytes together: all 32 for accesses of up to 4 bytes, 16 for 8 bytes and 8 for 16. A group
// takes as many wavefronts as its busiest bank has distinct words.
#pragma once
#include <array>
#include <cstdint>
#include <optional>

#include "compiler/layout/warp_grid.hpp"

namespace tilejit::layout {

inline constexpr int bank_count = 32;
inline constexpr int bank_bytes = 4;

constexpr int bank_of(int byte) { return byte / bank_bytes % bank_count; }

struct WarpAccess {
  std::array<std::optional<int>, warp_size> addresses;  ///< In bytes. None for a lane that takes no part.
  int bytes = 4;                                        ///< At each of them.
  bool is_plain_load = false;  ///< Its groups are twice as large where lanes ask for the same address in pairs.
};

struct BankCost {
  int ways = 1;  ///< The wavefronts of the worst group.
  std::int64_t wavefronts = 0;
  std::int64_t ideal = 0;  ///< One for each group.

  void add(const BankCost& other, std::int64_t times = 1);
};

BankCost cost_of(const WarpAccess& access);

}  // namespace tilejit::layout
