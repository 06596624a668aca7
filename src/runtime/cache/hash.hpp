#pragma once
#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace tilejit::cache {

using Digest = std::array<std::uint64_t, 2>;

/// For what is stored: the same in every process and release.
Digest digest_of(std::string_view bytes);

/// For tables in memory.
std::uint64_t hash_of(std::string_view bytes);

/// Adds a word to such a hash, where a call of `hash_of` would cost more than the look-up.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  return std::rotl((hash ^ word) * golden_ratio, 32);
}

}  // namespace tilejit::cache
