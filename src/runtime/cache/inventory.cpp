#include "runtime/cache/inventory.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>

#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/artifact/requirements.hpp"
#include "runtime/cache/files.hpp"
#include "runtime/cache/names.hpp"
#include "runtime/cache/usage.hpp"

namespace tilejit::cache {
namespace {

namespace fs = std::filesystem;
using Kind = CacheFile::Kind;

constexpr std::size_t word_digits = 16, key_digits = 2 * word_digits, random_characters = 6;

/// No writer that is still alive takes this long.
constexpr auto abandoned_after = std::chrono::minutes(10);

/// Up to this many files are listed at every store, and need no running total.
constexpr std::size_t few_files = 128;
/// A large cache that is full frees one such part of its limit, so that many stores share the cost of the listing.
constexpr std::uint64_t parts_of_limit = 16;

/// The key that `name` begins with.
std::optional<Digest> key_in(std::string_view name) {
  if (std::min(name.find_first_not_of("0123456789abcdef"), name.size()) != key_digits) return std::nullopt;
  Digest key{};
  std::from_chars(name.data(), name.data() + word_digits, key[0], 16);
  std::from_chars(name.data() + word_digits, name.data() + key_digits, key[1], 16);
  return key;
}

/// Another process may be removing files meanwhile, so one that has gone is no error.
void check_listing(const fs::path& folder, const std::error_code& error) {
  if (error && error != std::errc::no_such_file_or_directory) {
    fail("can't read {}: {}.", folder.string(), error.message());
  }
}

/// A launch follows links, so what collects its tuning results must too. What removes files mustn't.
enum class Links : bool { skipped, followed };

template <class Visit>
void for_each_child(const fs::path& folder, Links links, Visit visit) {
  std::error_code error, ignored;
  for (fs::directory_iterator child(folder, error), end; !error && child != end; child.increment(error)) {
    if (links == Links::followed || !child->is_symlink(ignored)) visit(*child, child->path().filename().string());
  }
  check_listing(folder, error);
}

/// Adds those of `kind`, and their temporary files. Winners take the key of their folder.
void add_files(std::vector<CacheFile>& files, const fs::path& folder, Kind kind, const std::optional<Digest>& shared,
               Links links = Links::skipped) {
  const std::string_view extension = kind == Kind::entry ? entry_extension : winner_extension;
  for_each_child(folder, links, [&](const fs::directory_entry& child, std::string_view name) {
    const std::optional<Digest> key = key_in(name);
    if (!key || !name.substr(key_digits).starts_with(extension)) return;
    const std::string_view suffix = name.substr(key_digits + extension.size());
    const bool half_written =
        suffix.starts_with(temporary_infix) && suffix.size() == temporary_infix.size() + random_characters;
    if (!suffix.empty() && !half_written && suffix != lock_suffix) return;
    std::error_code no_size, no_time;
    CacheFile file{suffix.empty() ? kind : Kind::temporary, child.path(), shared.value_or(*key),
                   child.file_size(no_size), child.last_write_time(no_time)};
    if (no_time == std::errc::permission_denied) check_listing(folder, no_time);
    if (!no_size && !no_time) files.push_back(std::move(file));
  });
}

template <class Visit>
void for_each_winners_folder(const std::string& folder, Links links, Visit visit) {
  std::error_code error, ignored;
  const fs::file_status status = links == Links::followed ? fs::status(tuning_folder(folder), error)
                                                          : fs::symlink_status(tuning_folder(folder), error);
  if (error == std::errc::permission_denied) check_listing(folder, error);
  if (folder.empty() || !fs::is_directory(status)) return;
  for_each_child(tuning_folder(folder), links, [&](const fs::directory_entry& child, std::string_view name) {
    const std::optional<Digest> key = key_in(name);
    if (key && name.size() == key_digits && child.is_directory(ignored)) visit(child.path(), *key);
  });
}

std::vector<CacheFile> tuning_files(const std::string& folder, Links links = Links::skipped) {
  std::vector<CacheFile> files;
  for_each_winners_folder(folder, links, [&](const fs::path& path, const Digest& key) {
    add_files(files, path, Kind::winner, key, links);
  });
  return files;
}

/// If the entries among `files` pass `limit_bytes`, keeps those used last, up to `kept_bytes`.
Removed shrink(const std::string& folder, std::vector<CacheFile> files, std::uint64_t limit_bytes,
               std::uint64_t kept_bytes) {
  std::uint64_t total = 0;
  for (const CacheFile& file : files) total += file.kind == Kind::entry ? file.bytes : 0;
  const std::uint64_t goal = total > limit_bytes ? kept_bytes : total;
  std::ranges::sort(files, {}, &CacheFile::used);
  const auto now = fs::file_time_type::clock::now();
  Removed removed;
  for (const CacheFile& file : files) {
    if (file.kind == Kind::temporary && now - file.used > abandoned_after) removed.remove(file);
    if (file.kind != Kind::entry || total <= goal) continue;
    removed.remove(file);
    total -= file.bytes;
  }
  files.size() - removed.files > few_files ? write_usage(folder, total) : forget_usage(folder);
  return removed;
}

}  // namespace

std::vector<CacheFile> list_files(const std::string& folder) {
  std::vector<CacheFile> files = tuning_files(folder);
  add_files(files, folder, Kind::entry, std::nullopt);
  return files;
}

Inspection inspect(const CacheFile& file) {
  if (file.kind == Kind::temporary) return {};
  if (file.kind == Kind::entry) {
    const auto [condition, fault, code] = read_entry(file.path, file.key);
    if (!code) return {condition, fault};
    return {.summary = fmt::format("{}  {}  NVRTC {}", code->target, code->label, version_text(code->nvrtc_version))};
  }
  const auto [condition, fault, winner] = read_winner(file.path, file.key);
  if (!winner) return {condition, fault};
  return {.summary = fmt::format("{} on {}  {}", winner->target, winner->gpu, winner->reference)};
}

void Removed::remove(const CacheFile& file) {
  std::error_code error;
  if (fs::remove(file.path, error)) {
    ++files;
    bytes += file.bytes;
  }
  if (error) ++failures;
}

Removed prune(const std::string& folder, std::uint64_t limit_bytes) {
  return shrink(folder, list_files(folder), limit_bytes, limit_bytes);
}

void prune_after_store(const std::string& folder, std::uint64_t bytes, std::uint64_t limit_bytes) {
  if (add_usage(folder, bytes, limit_bytes)) return;
  std::vector<CacheFile> files;
  add_files(files, folder, Kind::entry, std::nullopt);
  const std::uint64_t slack = files.size() > few_files ? limit_bytes / parts_of_limit : 0;
  shrink(folder, std::move(files), limit_bytes, limit_bytes - slack);
}

Removed clear(const std::string& folder) {
  Removed removed;
  for (const CacheFile& file : list_files(folder)) removed.remove(file);
  forget_usage(folder);
  std::error_code not_empty;
  for_each_winners_folder(folder, Links::skipped,
                          [&](const fs::path& path, const Digest&) { fs::remove(path, not_empty); });
  return removed;
}

std::vector<KeyedWinner> all_winners(const std::string& folder) {
  std::vector<KeyedWinner> winners;
  for (const CacheFile& file : tuning_files(folder, Links::followed)) {
    if (file.kind != Kind::winner) continue;
    auto [condition, fault, winner] = read_winner(file.path, file.key);
    if (condition == Condition::unreadable) fail("{}.", fault);
    if (winner) {
      winners.push_back({file.key, std::move(*winner)});
    } else {
      log(LogLevel::warning, fault + "; that tuning result is left out.");
    }
  }
  return winners;
}

}  // namespace tilejit::cache
