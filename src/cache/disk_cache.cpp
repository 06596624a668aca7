#include "cache/disk_cache.hpp"

#include <chrono>
#include <filesystem>

#include "cache/entry.hpp"
#include "cache/inventory.hpp"
#include "cache/names.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace tilejit::cache {
namespace {

namespace fs = std::filesystem;
using FileClock = fs::file_time_type::clock;

/// An entry's time is its last use, to within this, so that most hits write nothing.
constexpr auto use_resolution = std::chrono::hours(1);
/// How long a process waits for another's compile before it starts its own.
constexpr auto compile_patience = std::chrono::seconds(30);

void note_use(const fs::path& path) {
  std::error_code error;
  const auto used = fs::last_write_time(path, error);
  if (!error && FileClock::now() - used > use_resolution) fs::last_write_time(path, FileClock::now(), error);
}

}  // namespace

std::string default_folder() {
  if (std::string folder = environment("TILEJIT_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string caches = environment("XDG_CACHE_HOME"); !caches.empty()) return caches + "/tilejit";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/tilejit";
}

DiskCache::DiskCache(std::string folder, std::uint64_t limit_bytes)
    : folder_(std::move(folder)), limit_bytes_(limit_bytes) {}

std::string DiskCache::path_of(const Digest& key) const {
  return fmt::format("{}/{}{}", folder_, hex_of(key), entry_extension);
}

std::optional<Artifact> DiskCache::load(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string path = path_of(key);
  const auto bytes = read_file(path);
  if (!bytes) return std::nullopt;
  try {
    Artifact artifact = decode_entry(key, *bytes);
    note_use(path);
    return artifact;
  } catch (const Error& error) {
    log(LogLevel::warning, fmt::format("{} is damaged ({}) and will be rebuilt.", path, error.what()));
    std::error_code ignored;
    fs::remove(path, ignored);
    return std::nullopt;
  }
}

void DiskCache::store(const Digest& key, const Artifact& artifact) const {
  publish(path_of(key), encode_entry(key, artifact));
  prune(folder_, limit_bytes_);
}

std::optional<WorkLock> DiskCache::lock(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  return std::make_optional<WorkLock>(fmt::format("{}{}", path_of(key), lock_suffix), compile_patience);
}

std::vector<Winner> DiskCache::load_winners(const Digest& key) const {
  std::vector<Winner> winners;
  if (folder_.empty()) return winners;
  std::error_code error, ignored;
  for (fs::directory_iterator file(winners_folder(folder_, key), error), end; !error && file != end;
       file.increment(error)) {
    const std::string path = file->path();
    try {
      const auto bytes = path.ends_with(winner_extension) ? read_file(path) : std::nullopt;
      if (bytes) winners.push_back(decode_winner(key, *bytes));
    } catch (const Error& damage) {
      log(LogLevel::warning, fmt::format("{} is damaged ({}); tune that kernel again.", path, damage.what()));
      fs::remove(path, ignored);
    }
  }
  return winners;
}

void DiskCache::store_winner(const Digest& key, const Winner& winner) const {
  publish(fmt::format("{}/{}{}", winners_folder(folder_, key), hex_of(digest_of_views(winner)), winner_extension),
          encode_winner(key, winner));
}

void DiskCache::publish(const std::string& path, std::string_view bytes) const {
  try {
    if (folder_.empty()) fail("HOME is not set");
    publish_file(path, bytes);
  } catch (const Error& error) {
    if (!warned_.test_and_set()) {
      log(LogLevel::warning,
          fmt::format("can't write to the cache folder '{}' ({}), so new kernels are kept in memory only. Set "
                      "TILEJIT_CACHE_DIR to a folder with room.",
                      folder_, error.what()));
    }
  }
}

}  // namespace tilejit::cache
