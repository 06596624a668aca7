#pragma once
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "runtime/artifact/artifact.hpp"
#include "runtime/cache/files.hpp"
#include "runtime/cache/hash.hpp"
#include "runtime/cache/stored.hpp"

namespace tilejit::cache {

/// `TILEJIT_CACHE_DIR`, else tilejit in `XDG_CACHE_HOME` or ~/.cache; empty if the environment has none of them.
std::string default_folder();

/// A folder with a file for each entry. Threads and processes share it safely: a file appears whole, by rename,
/// and a reader keeps one that is removed under it. Trouble is a miss and a warning, never an error. A file that
/// can't be read, or that a later release wrote, is left as it is.
class DiskCache {
 public:
  /// Touches nothing until it is used. An empty `folder` means that none could be found.
  DiskCache(std::string folder, std::uint64_t limit_bytes);

  /// Removes a damaged entry.
  std::optional<Artifact> load(const Digest& key) const;
  /// The entry, or why there is none. Changes nothing.
  Stored<Artifact> peek(const Digest& key) const { return read_entry(path_of(key), key); }
  /// Makes it the last that the limit would remove.
  void touch(const Digest& key) const;

  /// Also removes abandoned temporary files and, beyond the limit, the entries used longest ago.
  void store(const Digest& key, const Artifact& artifact) const;

  /// Hold it from a second `load` until the `store`, so that processes that start together compile once.
  std::optional<WorkLock> lock(const Digest& key) const;

  const std::string& folder() const { return folder_; }
  std::string path_of(const Digest& key) const;

  /// The intact ones. Winners lie in a folder for each key, and the limit doesn't apply to them.
  std::vector<Winner> load_winners(const Digest& key) const;
  /// Replaces the one for the same views.
  void store_winner(const Digest& key, const Winner& winner) const;

 private:
  bool publish(const std::string& path, std::string_view bytes) const;
  void pass_over(std::string_view fault) const;

  std::string folder_;
  std::uint64_t limit_bytes_;
  mutable std::atomic_flag warned_of_reading_;
  mutable std::atomic_flag warned_of_writing_;
};

}  // namespace tilejit::cache
