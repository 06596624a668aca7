// What the files of a cache folder are called:
//
//   KEY.tjk    KEY.tjk.tmp-XXXXXX    KEY.tjk.lock    tuning/KEY/VIEWS.tjt    tuning/KEY/VIEWS.tjt.tmp-XXXXXX
//   tilejit.usage
#pragma once
#include <fmt/core.h>

#include <string>
#include <string_view>

#include "runtime/cache/hash.hpp"

namespace tilejit::cache {

inline constexpr std::string_view entry_extension = ".tjk";
inline constexpr std::string_view winner_extension = ".tjt";
inline constexpr std::string_view lock_suffix = ".lock";

inline std::string hex_of(const Digest& digest) { return fmt::format("{:016x}{:016x}", digest[0], digest[1]); }

inline std::string usage_file(const std::string& cache) { return cache + "/tilejit.usage"; }

inline std::string tuning_folder(const std::string& cache) { return cache + "/tuning"; }

inline std::string winners_folder(const std::string& cache, const Digest& key) {
  return tuning_folder(cache) + '/' + hex_of(key);
}

}  // namespace tilejit::cache
