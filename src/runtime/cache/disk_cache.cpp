#include "runtime/cache/disk_cache.hpp"

#include <chrono>
#include <filesystem>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/cache/entry.hpp"
#include "runtime/cache/inventory.hpp"
#include "runtime/cache/names.hpp"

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

void discard(const fs::path& path, std::string_view warning) {
  log(LogLevel::warning, warning);
  std::error_code ignored;
  fs::remove(path, ignored);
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
  auto [condition, fault, artifact] = read_entry(path, key);
  if (artifact) note_use(path);
  if (is_foreign(condition)) pass_over(fault);
  if (condition == Condition::damaged) discard(path, fault + "; it will be rebuilt.");
  return std::move(artifact);
}

void DiskCache::touch(const Digest& key) const {
  std::error_code ignored;
  fs::last_write_time(path_of(key), FileClock::now(), ignored);
}

void DiskCache::store(const Digest& key, const Artifact& artifact) const {
  if (const auto old = peek(key); is_foreign(old.condition)) return pass_over(old.fault);
  const std::string bytes = encode_entry(key, artifact);
  if (!publish(path_of(key), bytes)) return;
  try {
    prune_after_store(folder_, bytes.size(), limit_bytes_);
  } catch (const Error& error) {
    if (!warned_of_reading_.test_and_set()) {
      log(LogLevel::warning, fmt::format("{} The cache may pass its limit.", error.what()));
    }
  }
}

std::optional<WorkLock> DiskCache::lock(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  return std::make_optional<WorkLock>(fmt::format("{}{}", path_of(key), lock_suffix), compile_patience);
}

std::vector<Winner> DiskCache::load_winners(const Digest& key) const {
  std::vector<Winner> winners;
  if (folder_.empty()) return winners;
  const std::string folder = winners_folder(folder_, key);
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    const std::string path = file->path();
    if (!path.ends_with(winner_extension)) continue;
    auto [condition, fault, winner] = read_winner(path, key);
    if (winner) winners.push_back(std::move(*winner));
    if (is_foreign(condition)) pass_over(fault);
    if (condition == Condition::damaged) discard(path, fault + "; tune that kernel again.");
  }
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory) {
    pass_over(fmt::format("{} can't be read: {}", folder, error.message()));
  }
  return winners;
}

void DiskCache::store_winner(const Digest& key, const Winner& winner) const {
  const std::string path =
      fmt::format("{}/{}{}", winners_folder(folder_, key), hex_of(digest_of_views(winner)), winner_extension);
  if (const auto old = read_winner(path, key); is_foreign(old.condition)) {
    log(LogLevel::warning,
        fmt::format("{}; the new result for {} is kept in memory only.", old.fault, winner.reference));
    return;
  }
  publish(path, encode_winner(key, winner));
}

bool DiskCache::publish(const std::string& path, std::string_view bytes) const {
  try {
    if (folder_.empty()) fail("HOME is not set");
    publish_file(path, bytes);
    return true;
  } catch (const Error& error) {
    if (!warned_of_writing_.test_and_set()) {
      log(LogLevel::warning,
          fmt::format("can't write to the cache folder '{}' ({}), so new kernels and tuning results are kept in memory "
                      "only. Set TILEJIT_CACHE_DIR to a folder with room.",
                      folder_, error.what()));
    }
    return false;
  }
}

void DiskCache::pass_over(std::string_view fault) const {
  if (warned_of_reading_.test_and_set()) return;
  log(LogLevel::warning, fmt::format("{}. It is left as it is, and not used; so are others like it.", fault));
}

}  // namespace tilejit::cache
