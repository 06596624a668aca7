// What a cache folder holds, and its upkeep. Only files whose names tilejit makes are ever listed or removed, and no
// link is followed. A missing folder counts as empty; one that can't be listed is an error that names it.
#pragma once
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/cache/stored.hpp"

namespace tilejit::cache {

struct CacheFile {
  enum class Kind : std::uint8_t {
    entry,
    winner,
    temporary,  ///< Half written, or a compile's lock.
  };
  Kind kind;
  std::filesystem::path path;
  Digest key;
  std::uint64_t bytes;
  std::filesystem::file_time_type used;  ///< To within an hour.
};

std::vector<CacheFile> list_files(const std::string& folder);

struct Inspection {
  Condition condition = Condition::intact;
  std::string fault;    ///< Names the file.
  std::string summary;  ///< Of an intact file: "sm_90a  gemm(M=128)  NVRTC 13.0".
};

/// Reads and verifies the whole file, and changes nothing.
Inspection inspect(const CacheFile& file);

struct Removed {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t failures = 0;  ///< Files that should have gone, and are still there.

  void remove(const CacheFile& file);
};

/// Removes abandoned temporary files and, beyond the limit, the entries used longest ago. Keeps the winners.
Removed prune(const std::string& folder, std::uint64_t limit_bytes);

/// Keeps the limit after an entry of `bytes` has been stored, in amortised constant time.
void prune_after_store(const std::string& folder, std::uint64_t bytes, std::uint64_t limit_bytes);

/// Removes every file that `list_files` gives.
Removed clear(const std::string& folder);

struct KeyedWinner {
  Digest key;
  Winner winner;
};

/// The intact ones, also behind links. Throws if one can't be read, and warns of the others.
std::vector<KeyedWinner> all_winners(const std::string& folder);

}  // namespace tilejit::cache
