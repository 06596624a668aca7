#include "runtime/cache/usage.hpp"

#include <chrono>
#include <filesystem>

#include "base/log.hpp"
#include "runtime/cache/archive.hpp"
#include "runtime/cache/files.hpp"
#include "runtime/cache/names.hpp"

namespace tilejit::cache {
namespace {

/// A total serves for the day on which it was begun. That bounds how long entries that were copied in go uncounted,
/// and abandoned temporary files stay.
std::int64_t today() {
  return std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now()).time_since_epoch().count();
}

}  // namespace

bool add_usage(const std::string& folder, std::uint64_t bytes, std::uint64_t limit_bytes) {
  const std::optional<std::uint64_t> total = add_to_counter(usage_file(folder), bytes);
  return total && *total <= limit_bytes &&
         read_file(usage_file(folder)).value_or("").ends_with(Writer()(today()).bytes());
}

void write_usage(const std::string& folder, std::uint64_t bytes) {
  try {
    publish_file(usage_file(folder), Writer()(bytes, today()).bytes());
  } catch (const Error& error) {
    log(LogLevel::debug, fmt::format("can't write {}: {}.", usage_file(folder), error.what()));
  }
}

void forget_usage(const std::string& folder) {
  std::error_code ignored;
  std::filesystem::remove(usage_file(folder), ignored);
}

}  // namespace tilejit::cache
