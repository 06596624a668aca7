#include "runtime/cache/disk_cache.hpp"

#include <fmt/format.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <random>
#include <set>
#include <thread>

#include "cache/sample_artifact.hpp"
#include "runtime/cache/archive.hpp"
#include "runtime/cache/entry.hpp"
#include "runtime/cache/inventory.hpp"
#include "runtime/cache/names.hpp"
#include "support/other_user.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace fs = std::filesystem;
using cache::DiskCache;
using namespace std::chrono_literals;

constexpr std::uint64_t no_limit = UINT64_MAX;
constexpr cache::Digest key{1, 2}, other_key{3, 4};

std::ptrdiff_t file_count(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

void age(const fs::path& path, std::chrono::minutes by) {
  fs::last_write_time(path, fs::file_time_type::clock::now() - by);
}

bool holds(const DiskCache& cache, const cache::Digest& wanted, const std::string& cubin) {
  const auto artifact = cache.load(wanted);
  return artifact && artifact->cubin == cubin;
}

/// The kernel then stops a write that passes `bytes`: with a signal, or if that is ignored as a full disk does.
void limit_file_size(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
}

TEST_CASE("one cubin isn't shared between dtypes, which its tensor maps hold") {
  const auto digest_for = [](DType argument, DType workspace, const char* name) {
    Artifact artifact;
    artifact.signature.name = name;
    artifact.signature.parameters.emplace_back().dtype = argument;
    artifact.signature.workspaces.emplace_back().dtype = workspace;
    return cache::digest_of_code(artifact);
  };
  using enum DType;
  CHECK((digest_for(f16, f16, "a") == digest_for(f16, f16, "b")));
  CHECK((digest_for(f16, f16, "a") != digest_for(bf16, f16, "a")));
  CHECK((digest_for(f16, f16, "a") != digest_for(f16, bf16, "a")));
}

TEST_CASE("a store creates private folders, and a hit writes nothing") {
  const TemporaryFolder root;
  const DiskCache cache(root.path() / "a/b", no_limit);
  CHECK_FALSE(cache.load(key));
  CHECK(file_count(root.path()) == 0);
  cache.store(key, sample_artifact("code"));
  CHECK(fs::status(root.path() / "a/b").permissions() == fs::perms::owner_all);
  age(cache.path_of(key), 5min);
  const auto written = fs::last_write_time(cache.path_of(key));
  CHECK(holds(cache, key, "code"));
  CHECK((fs::last_write_time(cache.path_of(key)) == written));
}

TEST_CASE("processes race for one key, and one is killed while writing") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), no_limit);
  const std::string cubin(1 << 20, 'c');
  std::vector<pid_t> children;
  for (int rank = 0; rank < 8; ++rank) {
    children.push_back(start_child([&] {
      if (rank == 3) {
        std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
        limit_file_size(1 << 19);
      }
      const LogCapture log;
      cache.store(key, sample_artifact(cubin));
      return holds(cache, key, cubin) && log.warnings.empty();
    }));
  }
  for (std::size_t rank = 0; rank < children.size(); ++rank) CHECK(succeeded(children[rank]) == (rank != 3));
  CHECK(holds(cache, key, cubin));

  CHECK(file_count(folder.path()) == 2);  // The entry, and half a temporary file.
  for (const auto& file : fs::directory_iterator(folder.path())) age(file, 20min);
  cache.store(key, sample_artifact(cubin));
  CHECK(file_count(folder.path()) == 1);
}

TEST_CASE("200 kills of a writer leave no entry that is wrong or damaged, and no lock held") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), no_limit);
  const auto cubin = [](std::uint64_t kernel) { return std::string(200000 + kernel, static_cast<char>(kernel)); };
  constexpr std::uint64_t kernels = 4;
  std::mt19937 random(1);
  const LogCapture log;
  int hits = 0;
  for (int round = 0; round < 200; ++round) {
    const pid_t writer = start_child([&] {
      for (std::uint64_t kernel = round;; ++kernel) {
        const auto lock = cache.lock({0, kernel % kernels});
        cache.store({0, kernel % kernels}, sample_artifact(cubin(kernel % kernels)));
      }
      return false;
    });
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 6000));
    kill(writer, SIGKILL);
    REQUIRE_FALSE(succeeded(writer));
    const auto start = std::chrono::steady_clock::now();
    for (std::uint64_t kernel = 0; kernel < kernels; ++kernel) {
      const auto lock = cache.lock({0, kernel});
      const auto artifact = cache.load({0, kernel});
      REQUIRE((!artifact || artifact->cubin == cubin(kernel)));
      hits += artifact ? 1 : 0;
    }
    REQUIRE(std::chrono::steady_clock::now() - start < 20s);
  }
  CHECK(hits > 0);
  CHECK(log.warnings.empty());
}

TEST_CASE("a lock is waited for, but not for ever") {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "lock";
  std::optional<cache::WorkLock> first(std::in_place, path, 1s);
  const auto start = std::chrono::steady_clock::now();
  std::make_unique<cache::WorkLock>(path, 30ms).reset();
  CHECK(std::chrono::steady_clock::now() - start >= 30ms);
  CHECK(fs::exists(path));
  first.reset();
  CHECK(file_count(folder.path()) == 0);
}

TEST_CASE("upkeep lists, verifies and removes the cache's own files, and no others") {
  const TemporaryFolder folder, elsewhere;
  const DiskCache cache(folder.path(), no_limit);
  cache.store(key, sample_artifact());
  cache.store(other_key, sample_artifact());
  cache.store_winner(key, {"k(2)", "a GPU", "sm_80"});
  fs::resize_file(cache.path_of(other_key), 40);
  std::ofstream(cache.path_of(key) + ".tmp-abcdef") << "half";
  const std::vector<fs::path> foreign{cache.path_of(key) + ".bak", cache.path_of(key) + ".tmp-notes.txt",
                                      folder.path() / "tuning/notes.tjt", elsewhere.path() / "target"};
  for (const fs::path& path : foreign) std::ofstream(path) << "mine";
  fs::create_symlink(foreign.back(), cache.path_of({7, 7}));
  fs::create_directory(cache.path_of({8, 8}));

  std::multiset<std::string> seen;
  for (const cache::CacheFile& file : cache::list_files(folder.path())) {
    const auto [condition, fault, summary] = cache::inspect(file);
    seen.insert(summary + fault);
  }
  CHECK(seen == decltype(seen){"", "sm_90a  k(1)  NVRTC 13.0", "sm_80 on a GPU  k(2)",
                               cache.path_of(other_key) + " is damaged: its checksum is wrong"});
  CHECK(cache::prune(folder.path(), 0).files == 2);
  CHECK(cache::clear(folder.path()).files == 2);
  CHECK(std::ranges::all_of(foreign, [](const fs::path& path) { return fs::exists(path); }));
  CHECK(file_count(folder.path()) == 5);
}

TEST_CASE("a damaged entry is a miss and is removed") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), no_limit);
  cache.store(key, sample_artifact());
  cache.store(other_key, sample_artifact("other"));
  const std::string path = cache.path_of(key);
  SECTION("cut") { fs::resize_file(path, GENERATE_COPY(as<std::uintmax_t>(), 0, 16, fs::file_size(path) / 2)); }
  SECTION("changed") { std::fstream(path).seekp(100).put('\x55'); }
  SECTION("swapped") { fs::rename(cache.path_of(other_key), path); }

  const LogCapture log;
  CHECK_FALSE(cache.load(key));
  CHECK_FALSE(fs::exists(path));
  REQUIRE(log.warnings.size() == 1);
  CHECK_THAT(log.warnings[0], contains("is damaged"));
}

/// An entry and a winner.
struct TwoFiles {
  TwoFiles() {
    cache.store(key, sample_artifact());
    cache.store_winner(key, {"k(2)"});
    for (const cache::CacheFile& file : cache::list_files(folder.path())) paths.push_back(file.path);
  }

  /// Loads and stores both, and gives the warnings if neither was found.
  std::string complaints() const {
    const LogCapture log;
    if (cache.load(key) || !cache.load_winners(key).empty()) return "";
    cache.store(key, sample_artifact("new"));
    cache.store_winner(key, {"k(3)"});
    return fmt::format("{}", fmt::join(log.warnings, "\n"));
  }

  std::vector<std::optional<std::string>> bytes() const {
    return {cache::read_file(paths[0]), cache::read_file(paths[1])};
  }

  TemporaryFolder folder;
  DiskCache cache{folder.path(), no_limit};
  std::vector<fs::path> paths;
};

TEST_CASE_METHOD(TwoFiles, "a later release's entry or winner is a miss, and is left alone") {
  const std::string change = GENERATE("version", "member", "enumerator");
  Artifact artifact = sample_artifact();
  artifact.signature.parameters[0].dtype = DType{99};
  const cache::Winner winner{.parameters = {{.type = DType{99}}}};
  for (const fs::path& path : paths) {
    std::string file = cache::read_file(path).value();
    constexpr std::size_t version_at = 8, checksum_at = 12, body_at = 28, member_count_at = 44;
    if (change == "version") file[version_at] = 2;
    if (change == "member") ++file[member_count_at];
    if (change == "enumerator") {
      file = path.extension() == ".tjk" ? cache::encode_entry(key, artifact) : cache::encode_winner(key, winner);
    }
    const cache::Digest checksum = cache::digest_of(file.substr(body_at));
    cache::publish_file(path, file.replace(checksum_at, sizeof checksum, cache::Writer()(checksum).bytes()));
  }
  const auto before = bytes();
  CHECK_THAT(complaints(), contains("a later release") && !contains("damaged"));
  CHECK(bytes() == before);
}

TEST_CASE_METHOD(TwoFiles, "a damaged version is told from a later one") {
  using Changes = std::vector<std::pair<int, char>>;
  const Changes changes = GENERATE(Changes{{8, 0}}, Changes{{8, '\x81'}}, Changes{{9, 1}}, Changes{{11, 64}},
                                   Changes{{8, 2}, {50, '\x55'}});
  for (const fs::path& path : paths) {
    for (const auto& [place, value] : changes) std::fstream(path).seekp(place).put(value);
  }
  CHECK_THAT(complaints(), contains("is damaged") && !contains("a later release"));
  CHECK(holds(cache, key, "new"));
  CHECK(cache.load_winners(key).at(0).reference == "k(3)");
}

TEST_CASE_METHOD(TwoFiles, "an entry or a winner that can't be read is a miss, and is left alone") {
  const auto before = bytes();
  fs::permissions(folder.path(), fs::perms::all);
  for (const auto& file : fs::recursive_directory_iterator(folder.path())) {
    fs::permissions(file, file.is_directory() ? fs::perms::all : fs::perms::none);
  }
  CHECK(succeeds_unprivileged(
      [&] { return complaints().find("can't be read: Permission denied") != std::string::npos; }));
  for (const fs::path& path : paths) fs::permissions(path, fs::perms::owner_all);
  CHECK(bytes() == before);
}

TEST_CASE("a read-only or full cache serves hits and warns once") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), no_limit);
  cache.store(key, sample_artifact("code"));
  age(cache.path_of(key), 600min);
  const bool full = GENERATE(false, true);
  fs::permissions(cache.path_of(key), fs::perms{0444});
  if (!full) fs::permissions(folder.path(), fs::perms{0555});

  CHECK(succeeded(start_child([&] {
    constexpr uid_t nobody = 65534;
    if (full) {
      std::signal(SIGXFSZ, SIG_IGN);
      limit_file_size(64);
    } else if (geteuid() == 0 && setuid(nobody) != 0) {  // Permissions don't bind root.
      return false;
    }
    const LogCapture log;
    cache.store(other_key, sample_artifact());
    cache.store(other_key, sample_artifact());
    return holds(cache, key, "code") && !cache.load(other_key) && log.warnings.size() == 1;
  })));
  fs::permissions(folder.path(), fs::perms::owner_all);
  CHECK(file_count(folder.path()) == 1);
}

TEST_CASE("the default folder follows the environment") {
  const ScopedVariable no_choice("TILEJIT_CACHE_DIR", nullptr), no_caches("XDG_CACHE_HOME", ""),
      no_home("HOME", nullptr);
  const LogCapture log;
  DiskCache(cache::default_folder(), no_limit).store(key, sample_artifact());
  REQUIRE(log.warnings.size() == 1);
  CHECK_THAT(log.warnings[0], contains("HOME is not set"));

  const ScopedVariable home("HOME", "/h");
  CHECK(cache::default_folder() == "/h/.cache/tilejit");
  const ScopedVariable caches("XDG_CACHE_HOME", "/x");
  CHECK(cache::default_folder() == "/x/tilejit");
  const ScopedVariable choice("TILEJIT_CACHE_DIR", "/t");
  CHECK(cache::default_folder() == "/t");
}

TEST_CASE("the limit removes the entries used longest ago, and only entries") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), 2 * cache::encode_entry(key, sample_artifact()).size());
  const fs::path foreign = folder.path() / "notes.tjk.tmp-abcdef";
  std::ofstream(foreign) << std::string(10000, 'x');
  cache.store(key, sample_artifact());
  cache.store(other_key, sample_artifact());
  age(foreign, 900min);
  age(cache.path_of(key), 600min);
  age(cache.path_of(other_key), 300min);

  CHECK(cache.load(key));
  cache.store({5, 6}, sample_artifact());
  CHECK(cache.load(key));
  CHECK(cache.load({5, 6}));
  CHECK_FALSE(cache.load(other_key));
  CHECK(fs::exists(foreign));
}

/// Whether `work` opens the folder itself, as a listing does.
bool lists(const fs::path& folder, const std::function<void()>& work) {
  const int watcher = inotify_init1(IN_NONBLOCK);
  REQUIRE(inotify_add_watch(watcher, folder.c_str(), IN_OPEN) >= 0);
  work();
  std::string events(1 << 16, '\0');
  const auto size = std::max<ssize_t>(read(watcher, events.data(), events.size()), 0);
  close(watcher);
  bool listed = false;
  for (ssize_t at = 0; at < size;) {
    inotify_event event{};
    std::memcpy(&event, &events[at], sizeof event);
    listed |= event.len == 0;
    at += static_cast<ssize_t>(sizeof event + event.len);
  }
  return listed;
}

TEST_CASE("a store into a large cache seldom lists it, and the limit still holds") {
  const TemporaryFolder folder;
  constexpr std::uint64_t room = 640;
  const std::string entry = cache::encode_entry(key, sample_artifact());
  const auto new_process = [&] { return DiskCache(folder.path(), room * entry.size()); };
  std::uint64_t next = 0;
  while (next < room - 100) cache::publish_file(new_process().path_of({0, next++}), entry);
  const auto listings_in = [&](int stores) {
    int listings = 0;
    for (int i = 0; i < stores; ++i) {
      listings += int{lists(folder.path(), [&] { new_process().store({0, next++}, sample_artifact()); })};
      REQUIRE(file_count(folder.path()) <= static_cast<std::ptrdiff_t>(room) + 1);
    }
    return listings;
  };
  CHECK(listings_in(1) == 1);
  CHECK(listings_in(99) <= 1);  // Midnight may pass.
  CHECK(listings_in(120) <= 4);
  CHECK(new_process().peek({0, next - 1}).condition != cache::Condition::missing);

  for (const std::string& damaged : {std::string(), std::string(16, '\0'), std::string(16, 'x')}) {
    cache::publish_file(cache::usage_file(folder.path()), damaged);
    CHECK(listings_in(1) == 1);
  }
  cache::clear(folder.path());
  CHECK(file_count(folder.path()) == 0);
}

TEST_CASE("pruning doesn't harm a reader in another process") {
  const TemporaryFolder folder;
  const auto cubin = [](std::uint64_t kernel) { return std::string(50000, static_cast<char>(kernel)); };
  const DiskCache cache(folder.path(), 5 * cache::encode_entry(key, sample_artifact(cubin(0))).size());
  const pid_t reader = start_child([&] {
    const LogCapture log;
    for (std::uint64_t kernel = 0;; kernel = (kernel + 1) % 41) {
      const auto artifact = cache.load({0, kernel});
      if (artifact && artifact->cubin != cubin(kernel)) return false;
      if (artifact && kernel == 40) return log.warnings.empty();
    }
  });
  for (std::uint64_t kernel = 0; kernel < 40; ++kernel) {
    cache.store({0, kernel}, sample_artifact(cubin(kernel)));
    CHECK(file_count(folder.path()) <= 5);
  }
  DiskCache(folder.path(), no_limit).store({0, 40}, sample_artifact(cubin(40)));  // Tells the reader to stop.
  CHECK(succeeded(reader));
}

}  // namespace
}  // namespace tilejit::test
