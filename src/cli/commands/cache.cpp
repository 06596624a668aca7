#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>

#include "cli/cache_folder.hpp"
#include "cli/command.hpp"
#include "cli/outputs.hpp"
#include "cli/sizes.hpp"
#include "cli/spelling.hpp"
#include "runtime/cache/inventory.hpp"

namespace tilejit::cli {
namespace {

using cache::CacheFile;
using cache::Condition;
using Kind = CacheFile::Kind;

/// The one used last comes first.
std::vector<CacheFile> cache_files() {
  std::vector<CacheFile> files = cache::list_files(cache_folder());
  std::ranges::sort(files, std::greater(), &CacheFile::used);
  return files;
}

int report(const cache::Removed& removed) {
  fmt::print("removed {} files, {}\n", removed.files, size_text(removed.bytes));
  if (removed.failures > 0) fail("{} files in {} can't be removed.", removed.failures, cache_folder());
  return EXIT_SUCCESS;
}

int info() {
  const std::vector<CacheFile> files = cache_files();
  print_line("folder:          {}", cache_folder());
  print_line("limit:           {}", size_text(Runtime::global().options().cache_limit));
  for (const auto& [kind, name] :
       {std::pair{Kind::entry, "kernels:"}, {Kind::winner, "tuning results:"}, {Kind::temporary, "temporary files:"}}) {
    std::uint64_t bytes = 0;
    for (const CacheFile& file : files) bytes += file.kind == kind ? file.bytes : 0;
    fmt::print("{:17}{} ({})\n", name, std::ranges::count(files, kind, &CacheFile::kind), size_text(bytes));
  }
  return EXIT_SUCCESS;
}

std::string_view heading_of(Kind kind, Condition condition) {
  if (condition == Condition::intact) return kind == Kind::entry ? "kernel" : "tuning";
  if (condition == Condition::later) return "later";
  return condition == Condition::damaged ? "damaged" : "unread";
}

int list() {
  for (const CacheFile& file : cache_files()) {
    const auto [condition, fault, summary] = cache::inspect(file);
    if (file.kind == Kind::temporary || condition == Condition::missing) continue;
    const auto age = std::chrono::duration_cast<std::chrono::hours>(std::chrono::file_clock::now() - file.used);
    print_line("{:7}  {:>10}  {:4} h ago  {}", heading_of(file.kind, condition), size_text(file.bytes), age.count(),
               fault.empty() ? summary : fault);
  }
  return EXIT_SUCCESS;
}

int verify(bool remove) {
  std::map<Condition, int> counts;
  cache::Removed removed;
  for (const CacheFile& file : cache_files()) {
    const auto [condition, fault, summary] = cache::inspect(file);
    if (file.kind == Kind::temporary || condition == Condition::missing) continue;
    ++counts[condition];
    if (!fault.empty()) print_line("{}", fault);
    if (remove && condition == Condition::damaged) removed.remove(file);
  }
  print_line("{} intact, {} damaged{}", counts[Condition::intact], counts[Condition::damaged],
             counts[Condition::later] > 0 ? fmt::format(", {} of a later release", counts[Condition::later]) : "");
  if (remove) report(removed);
  if (const int unread = counts[Condition::unreadable]; unread > 0) {
    fail("{} files can't be read, and are left as they are. Run this as a user with permission to read them.", unread);
  }
  return remove || counts[Condition::damaged] == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int prune(const std::string& max_size) {
  const std::uint64_t limit =
      max_size.empty() ? Runtime::global().options().cache_limit : read_size("--max-size", max_size);
  return report(cache::prune(cache_folder(), limit));
}

int clear() { return report(cache::clear(cache_folder())); }

}  // namespace

Command cache_command() {
  const auto remove = std::make_shared<bool>(false);
  const auto max_size = std::make_shared<std::string>();
  return {
      .name = "cache",
      .summary = "Inspect or shrink the disk cache",
      .details =
          "Only tilejit's own files are ever removed, and programs may use the cache meanwhile.\n"
          "Example: tilejit cache prune --max-size 200M --cache-dir /var/cache/kernels",
      .subcommands = {
          {.name = "info", .summary = "Show the folder, the limit and what it holds", .run = info},
          {.name = "list", .summary = "Show each kernel and tuning result, the last used first", .run = list},
          {.name = "verify",
           .summary = "Check every file; fail if any is damaged or can't be read",
           .options = {{"--remove", remove.get(), "Remove the damaged ones instead of failing"}},
           .run = [remove] { return verify(*remove); }},
          {.name = "prune",
           .summary = "Remove abandoned temporary files, and the kernels used longest ago",
           .options = {{"--max-size", max_size.get(), "Such as 500M; K is 1024. Default: the cache's limit", "SIZE"}},
           .run = [max_size] { return prune(*max_size); }},
          {.name = "clear", .summary = "Remove all kernels and tuning results", .run = clear}}};
}

}  // namespace tilejit::cli
