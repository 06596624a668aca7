// The command loses no file and no tuning result, and ships just what it was asked for.
#include <sys/stat.h>

#include "cli/shell.hpp"
#include "runtime/cache/bundle.hpp"
#include "runtime/cache/inventory.hpp"
#include "support/other_user.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
namespace fs = std::filesystem;

void set_version_byte(const fs::path& path, char version) { std::fstream(path).seekp(8).put(version); }

TEST_CASE_METHOD(Shell, "a later release's files are neither removed nor replaced") {
  REQUIRE(warm("[1, 2]", {"--bundle", bundle}).status == 0);
  const std::vector<cache::CacheFile> files = cache::list_files(cache);
  set_version_byte(files[0].path, 2);
  set_version_byte(files[1].path, '\xff');
  check_result(run({"cache", "list"}), 0, "a later release");
  check_result(run({"cache", "verify", "--remove"}), 0, "0 intact, 1 damaged, 1 of a later release\nremoved 1 files");
  CHECK(fs::exists(files[0].path));

  set_version_byte(bundle, 2);
  const auto later = cache::read_file(bundle);
  check_result(warm("3", {"--bundle", bundle}), 1, "a later release");
  CHECK(cache::read_file(bundle) == later);
}

TEST_CASE_METHOD(Shell, "a file that can't be read is neither damaged nor missing") {
  REQUIRE(warm("1", {"--bundle", bundle}).status == 0);
  const fs::path entry = cache::list_files(cache).front().path;
  const auto kept = std::pair(cache::read_file(entry), cache::read_file(bundle));
  for (const fs::path& path : {folder.path(), fs::path(cache), fs::path(manifest)})
    fs::permissions(path, fs::perms::all);
  const std::vector<fs::path> closed{GENERATE(true, false) ? entry : fs::path(cache), bundle};
  for (const fs::path& path : closed) fs::permissions(path, fs::perms::none);

  for (const std::vector<std::string>& words : {std::vector<std::string>{"cache", "verify", "--remove"},
                                                {"warm", manifest},
                                                {"warm", manifest, "--check"},
                                                {"warm", manifest, "--bundle", bundle},
                                                {"list", "--bundle", bundle}}) {
    CAPTURE(words);
    CHECK(succeeds_unprivileged([&] {
      const CommandResult result = run(words);
      const std::string said = result.out + result.errors;
      return result.status == 1 && said.find("Permission denied") != said.npos && said.find("missing") == said.npos;
    }));
  }
  for (const fs::path& path : closed) fs::permissions(path, fs::perms::owner_all);
  CHECK(std::pair(cache::read_file(entry), cache::read_file(bundle)) == kept);
}

TEST_CASE_METHOD(Shell, "another user's tuning results stop only a bundle") {
  REQUIRE(warm("1").status == 0);
  for (const fs::path& path :
       {folder.path(), fs::path(cache), fs::path(manifest), fs::path(cache::list_files(cache).front().path)})
    fs::permissions(path, fs::perms::all);
  fs::create_directory(cache + "/tuning");
  fs::permissions(cache + "/tuning", fs::perms::none);
  CHECK(succeeds_unprivileged([&] {
    return run({"warm", manifest}).status == 0 && run({"warm", manifest, "--check"}).status == 0 &&
           run({"warm", manifest, "--bundle", bundle}).status == 1;
  }));
  fs::permissions(cache + "/tuning", fs::perms::owner_all);
}

TEST_CASE_METHOD(Shell, "no output replaces a file of another kind") {
  REQUIRE(warm("1", {"--bundle", bundle}).status == 0);
  const std::string link = folder.path() / "link.html", page = folder.path() / "page";
  fs::create_symlink(manifest, link);
  const std::string victim = GENERATE(true, false) ? bundle : link;
  const auto kept = cache::read_file(victim);
  check_result(run({"explain", "fill", "N=1", "--html", victim}), 1, "is not an .html file");
  check_result(run({"layout", "shared", "8x64", "--svg", victim}), 1, "is not an .svg file");
  check_result(run({"layout", "shared", "8x64", "--svg", page, "--html", victim}), 1, "is not an .html file");
  check_result(run({"layout", "shared", "8x64", "--svg", page, "--html", folder.path() / "./page"}), 1, "a file each");
  CHECK(cache::read_file(victim) == kept);
  CHECK_FALSE(fs::exists(page));

  for (int time = 0; time < 2; ++time) CHECK(run({"explain", "fill", "N=1", "--html", page}).status == 0);
  CHECK(run({"layout", "shared", "8x64", "--svg", write_file(folder.path() / "old.svg", "<?xml?>")}).status == 0);
  check_result(warm("2", {"--bundle", page}), 1, "that file is not a bundle");
  CHECK(cache::list_files(cache).size() == 1);  // It was refused before any compile.
}

TEST_CASE_METHOD(Shell, "warm gives the code of the NVRTC in use, whatever the cache has, and lists name it") {
  REQUIRE(warm("[1, 2]", {"--bundle", bundle}).status == 0);
  check_result(run({"cache", "list"}), 0, "NVRTC 13.0");
  nvrtc.version = {12, 8};
  check_result(warm("[1, 2]", {"--bundle", bundle, "--check"}), 0, "2 intact");
  const ScopedVariable choice("TILEJIT_NVRTC", "the fake");
  check_result(warm("[1, 2]", {"--check"}), 1, "compiled by NVRTC 13.0, not by 12.8");
  check_result(warm("[1, 2]", {"--bundle", bundle, "--check"}), 1, "compiled by NVRTC 13.0, not by 12.8");

  const ScopedVariable or_by_default("TILEJIT_NVRTC", GENERATE("the fake", ""));
  check_result(warm("[1, 2]", {"--bundle", bundle}), 0, "2 compiled");
  check_result(warm("[1, 2]", {"--bundle", bundle, "--check"}), 0, "2 intact");
  for (const CommandResult& list : {run({"cache", "list"}), run({"list", "--bundle", bundle})}) {
    CHECK_THAT(list.out, contains("NVRTC 12.8") && !contains("13.0"));
  }
}

TEST_CASE_METHOD(Shell, "a bundle that is made again keeps its tuning results, unless the cache has newer ones") {
  const auto spread = [](int threads) {
    T::Tensor x("x", {8}, T::f32);
    for (auto i : T::Kernel(8, {.threads = threads})) x(i) = 1;
  };
  static const Jit registered("spread", spread);
  register_kernel(registered);
  FakeDriver driver;
  unsigned fastest = 0, launched = 0;
  driver.on_launch = [&](const FakeLaunch& launch, void**) {
    launched = launch.threads;
    driver.clock_us += launched == fastest ? 1 : 2;
  };
  const Array x = Device::open("cuda:0").empty({8}, T::f32);
  const auto tune_for = [&](unsigned threads) {
    fastest = threads;
    tune(Jit("spread", spread, Runtime({.cache_dir = cache})), {{32}, {64}, {128}}, {x});
  };
  const std::string own = write_file(folder.path() / "own.json", R"({"kernels": {"name": "spread", "params": [32]}})");
  const auto threads_in_new_bundle = [&] {
    CHECK(run({"warm", own, "--bundle", bundle}).status == 0);
    fs::remove_all(cache);
    Bundle(bundle).kernel("spread")(32).tuned()(x);
    return launched;
  };

  tune_for(64);
  CHECK(threads_in_new_bundle() == 64);
  const auto first = cache::read_file(bundle);
  CHECK(threads_in_new_bundle() == 64);
  CHECK(cache::read_file(bundle) == first);
  tune_for(128);
  fs::rename(cache + "/tuning", folder.path() / "elsewhere");
  fs::create_directory_symlink(folder.path() / "elsewhere", cache + "/tuning");
  CHECK(threads_in_new_bundle() == 128);
  CHECK(Bundle(bundle).entries().size() == 2);
  check_result(warm("1", {"--bundle", bundle}), 0, "no longer has its tuning of spread(32)");
}

TEST_CASE_METHOD(Shell, "warm fails if the cache's limit doesn't hold the manifest") {
  REQUIRE(warm("[1, 2]").status == 0);
  const std::string limit = std::to_string(cache::list_files(cache).front().bytes * 5 / 2);
  SECTION("too many") {
    const CommandResult result = warm("[3, 4, 5, 6]", {"--cache-limit", limit, "-j", "1", "--bundle", bundle});
    check_result(result, 1, "2 compiled, 0 cached, 2 failed");
    CHECK_THAT(result.errors, contains("raise --cache-limit"));
    CHECK_FALSE(fs::exists(bundle));
  }
  SECTION("one too large") { check_result(warm("3", {"--cache-limit", "10"}), 1, "can't be kept"); }
  SECTION("what it doesn't name goes first") {
    for (const cache::CacheFile& file : cache::list_files(cache)) {
      const bool is_named = cache::inspect(file).summary.find("N=1") != std::string::npos;
      fs::last_write_time(file.path, file.used - std::chrono::minutes(is_named ? 2 : 1));
    }
    check_result(warm("[1, 3]", {"--cache-limit", limit, "-j", "1"}), 0, "1 compiled, 1 cached, 0 failed");
  }
}

TEST_CASE_METHOD(Shell, "warm refuses code that its GPU would run but has no room for") {
  // 2 or 4 stages of 32 KiB: sm_86 has room for 3, and sm_80 for all.
  static const Jit staged("staged", [](int stages) {
    T::Tensor x("x", {1024, 128}, T::f16), y("y", {1024, 128}, T::f16);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      auto tile = T::alloc_shared({128, 128}, T::f16);
      for (auto k : T::Pipelined(8, {.num_stages = stages})) {
        T::copy(x(k * 128, 0), tile);
        T::copy(tile, y(k * 128, 0));
      }
    }
  });
  register_kernel(staged);
  const auto warm_for = [&](std::string_view machines, int stages, std::vector<std::string> words = {}) {
    write_file(manifest, fmt::format(R"({{{}, "kernels": {{"name": "staged", "params": [{}]}}}})", machines, stages));
    words.insert(words.begin(), {"warm", manifest});
    return run(words);
  };
  const std::string refusal = "bytes of shared memory, and an sm_86 GPU has 101,376; compile it for sm_86";
  check_result(warm_for(R"("targets": "sm_80", "gpu": "A100")", 4, {"--bundle", bundle}), 0, "1 compiled");
  check_result(warm_for(R"("targets": "sm_80", "gpu": "A10")", 4), 1, refusal);
  check_result(warm_for(R"("targets": "sm_80", "gpu": ["A100", "A10"])", 4, {"--check"}), 1, refusal);
  check_result(warm_for(R"("targets": "sm_80", "gpu": "A10")", 4, {"--check", "--bundle", bundle}), 1, refusal);
  check_result(warm_for(R"("targets": "sm_80", "gpu": "A10")", 2), 0, "1 compiled");
  check_result(warm_for(R"("targets": ["sm_80", "sm_86"], "gpu": ["A100", "A10"])", 4), 0, "1 compiled, 1 cached");
}

TEST_CASE_METHOD(Shell, "a bundle is written as other programs write files") {
  const mode_t usual = umask(077);
  const int status = warm("1", {"--bundle", bundle}).status;
  umask(usual);
  REQUIRE(status == 0);
  CHECK(fs::status(bundle).permissions() == fs::perms{0600});

  fs::permissions(bundle, fs::perms{0640});
  const fs::path link = folder.path() / "current";
  const std::string target = GENERATE("m.tjb", "new.tjb");
  fs::create_symlink(target, link);
  REQUIRE(warm("[1, 2]", {"--bundle", link}).status == 0);
  CHECK(fs::is_symlink(link));
  CHECK(Bundle(folder.path() / target).entries().size() == 2);
  CHECK(fs::status(bundle).permissions() == fs::perms{0640});
}

TEST_CASE_METHOD(Shell, "a manifest gives the same bundle whatever the cache has held") {
  static const Jit alike("alike", [](int /*unused*/) { fill(1, T::f32); });
  register_kernel(alike);
  const auto warm_alike = [&](std::string_view values, int milliseconds) {
    nvrtc.logs = {fmt::format("Used 8 registers\nptxas info    : Compile time = {} ms\n", milliseconds)};
    write_file(manifest, fmt::format(R"({{"kernels": {{"name": "alike", "params": [{}]}}}})", values));
    CHECK(run({"warm", manifest, "--bundle", bundle, "-j", "1"}).status == 0);
    return cache::read_file(bundle).value();
  };
  const std::string first = warm_alike("[1, 2]", 5);
  CHECK_THAT(first, contains("Used 8 registers\n"));
  fs::remove_all(cache);
  warm_alike("2", 17);
  CHECK(warm_alike("[1, 2]", 17) == first);
}

TEST_CASE_METHOD(Shell, "any text that is recorded can be warmed, and none reaches the terminal raw") {
  const auto tagged = [](const std::string& tag) { fill(static_cast<int>(tag.size()), T::f32); };
  const std::string name = "tag\x1b[31m\xe9";
  static const Jit registered(name, tagged, {"t\x1b"});
  register_kernel(registered);
  const std::vector<std::string> tags{
      "caf\xe9", "\xed\xa0\x80", "\xf4\x90\x80\x80", std::string("\0\x1b[2J\xc2\x9b", 7), std::string(5000, 'x'),
      "é😀"};
  const Jit recorded(name, tagged, {"t\x1b"}, Runtime({.cache_dir = "", .record = manifest}));
  for (const std::string& tag : tags) recorded(tag).compile("sm_90a");
  CHECK_THAT(cache::read_file(manifest).value(), contains(R"({"hex": ["636166e9"]})") && contains("\"é😀\""));

  for (const CommandResult& result :
       {run({"warm", manifest, "--bundle", bundle}), run({"warm", manifest, "--dry-run"}), run({"cache", "list"}),
        run({"list", "--bundle", bundle}), run({"list"}), run({"explain", name, "t\x1b=\x1b"}), run({"source", name}),
        run({"list", "--" + name})}) {
    CHECK_THAT(result.out + result.errors, contains("[31m") && !contains("\x1b") && !contains("\xc2\x9b"));
  }
  check_result(run({"list", "--bundle", bundle}), 0, R"((t\x1b="\x00\x1b[2J\x9b"))");
  for (const std::string& tag : tags) CHECK_NOTHROW(Bundle(bundle).kernel(name)(tag).compile("sm_90a"));
}

}  // namespace
}  // namespace tilejit::test
