#include <fmt/format.h>

#include "cli/shell.hpp"
#include "runtime/cache/inventory.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
namespace fs = std::filesystem;

TEST_CASE_METHOD(Shell, "warm compiles what is missing, and --check compiles nothing") {
  check_result(warm("[1, 2]", {"--check"}), 1, "0 intact, 2 failed");
  CHECK_FALSE(fs::exists(cache));
  check_result(warm("[1, 2]"), 0, "compiled fill(N=2) for sm_90a");
  check_result(warm("[1, 2, 3, 4, 5]", {"--jobs", "3"}), 0, "3 compiled, 2 cached, 0 failed");
  check_result(warm("[1, 2, 3, 4, 5]", {"--check"}), 0, "5 intact, 0 failed");

  const fs::path victim = cache::list_files(cache).front().path;
  fs::resize_file(victim, 40);
  check_result(warm("[1, 2, 3, 4, 5]", {"--check"}), 1, "is damaged");
  CHECK(fs::file_size(victim) == 40);
  check_result(warm("[1, 2, 3, 4, 5]"), 0, "1 compiled, 4 cached");
}

TEST_CASE_METHOD(Shell, "warm carries on past entries that throw or crash, and lists them") {
  const CommandResult result = warm("[-3, 1, -1, -2, 2]", {"-j", GENERATE("1", "4"), "--bundle", bundle});
  check_result(result, 1, "2 compiled, 0 cached, 3 failed");
  CHECK_THAT(result.errors, contains("m.json:1: kernels[0]: fill(N=-1) for sm_90a\n  N is -1.") &&
                                contains("no std::exception") && contains("its process died"));
  CHECK_FALSE(fs::exists(bundle));
}

TEST_CASE_METHOD(Shell, "an entry stands for the variants of dense tensors, unless it names its own") {
  const auto warm_variant = [&](std::string_view variant) {
    return run({"warm", write_file(manifest, fmt::format(R"({{"kernels": {{"name": "fill_rows"{}}}}})", variant))});
  };
  register_kernel(Jit("fill_rows", [] {
    const T::Expr width = T::dynamic("width");
    T::Tensor x("x", {2, width}, T::f32);
    for (auto column : T::Kernel(width, {.threads = 32})) {
      for (auto row : T::Parallel(2)) x(row, column) = 1;
    }
  }));
  check_result(warm_variant(R"(, "variant": ["", "0+wide"])"), 0, "2 compiled, 0 cached");
  check_result(warm_variant(""), 0, "2 compiled, 1 cached");  // rows aligned to 4, 8 and 16 bytes
  check_result(warm_variant(R"(, "variant": "3")"), 1, "'3' for argument x");
}

TEST_CASE_METHOD(Shell, "warm's jobs compile side by side") {
  nvrtc.delay = std::chrono::milliseconds(500);
  const auto start = std::chrono::steady_clock::now();
  check_result(warm(R"({"from": 1, "to": 16})", {"--jobs", "16"}), 0, "16 compiled");
  CHECK(std::chrono::steady_clock::now() - start < 12 * nvrtc.delay);
}

TEST_CASE_METHOD(Shell, "warm writes and checks a bundle, whatever the environment says") {
  const ScopedVariable sealed("TILEJIT_SEALED", "1"), old("TILEJIT_BUNDLE", bundle.c_str());
  check_result(warm("[1, 2]", {"--bundle", bundle}), 0, "wrote");
  fs::remove_all(cache);
  check_result(warm("[1, 2]", {"--bundle", bundle, "--check"}), 0, "2 intact");
  check_result(warm("[1, 3]", {"--bundle", bundle, "--check"}), 1, "1 intact, 1 failed");
  check_result(run({"list", "--bundle", bundle}), 0, "fill(N=2, dtype=f32) for sm_90a");
  check_result(warm("1", {"--bundle", manifest}), 1, "would overwrite the manifest");
  fs::resize_file(bundle, fs::file_size(bundle) / 2);
  check_result(warm("1", {"--bundle", bundle, "--check"}), 1, bundle);
}

TEST_CASE_METHOD(Shell, "warm fails where it can't keep what it compiles") {
  write_file(cache, "a file in the folder's place");
  check_result(warm("1"), 1, "1 failed");
}

TEST_CASE_METHOD(Shell, "the cache commands touch only tilejit's own files") {
  check_result(run({"cache", "info"}), 0, "kernels:         0");
  REQUIRE(warm("[1, 2, 3]").status == 0);
  const fs::path victim = cache::list_files(cache).front().path;
  const std::string notes = write_file(victim.parent_path() / "notes.txt", "mine");
  check_result(run({"cache", "info"}), 0, "kernels:         3");
  check_result(run({"cache", "list"}), 0, "sm_90a  fill(N=3, dtype=f32)");
  check_result(run({"cache", "verify"}), 0, "3 intact, 0 damaged");

  fs::resize_file(victim, 40);
  check_result(run({"cache", "verify"}), 1, victim);
  check_result(run({"cache", "verify", "--remove"}), 0, "removed 1 files");
  check_result(run({"cache", "prune", "--max-size", "1.5MiB"}), 0, "removed 0 files");
  for (const char* size : {"", "5x", "-1", "nan", "1kk"})
    check_result(run({"cache", "prune", fmt::format("--max-size={} ", size)}), 1, "must be a size");
  check_result(run({"cache", "prune", "--max-size", "0"}), 0, "removed 2 files");
  REQUIRE(warm("1").status == 0);
  check_result(run({"cache", "clear"}), 0, "removed 1 files");
  CHECK(cache::read_file(notes) == "mine");
}

TEST_CASE_METHOD(Shell, "the cache's limit can be set") {
  check_result(run({"cache", "info", "--cache-limit", "3G"}), 0, "3.0 GiB");
  check_result(warm("1", {"--cache-limit", "big"}), 1, "--cache-limit is 'big', but must be a size");
}

TEST_CASE_METHOD(Shell, "list and source show the library's kernels and the program's") {
  check_result(run({"list", "fill"}), 0, "fill\n  N      i32      required\n  dtype  dtype    f32\n");
  check_result(run({"list"}), 0, "rms_norm");
  CHECK_THAT(run({"list", "--no-library"}).out, !contains("rms_norm"));
  CHECK(run({"source", "fill", "N=7.0", "dtype=Half", "--target", "sm_80"}).out ==
        Jit("fill", fill)(7, DType::f16).source("sm_80"));
  check_result(run({"source", "rms_norm", "N=4096", "--gpu", "A100"}), 0, "for sm_80");
}

TEST_CASE_METHOD(Shell, "a wrong command line says what is wrong") {
  check_result(run({"--help"}), 0, "warm");
  check_result(run({"wram"}), 2, "the nearest is 'warm'");
  check_result(run({"cache", "purne"}), 2, "the nearest is 'prune'");
  check_result(run({"warm"}), 2, "MANIFEST is required");
  check_result(run({"warm", "absent.json"}), 1, "can't read absent.json");
  check_result(warm("1", {"--jobs", "0"}), 1, "--jobs is 0");
  check_result(run({"list", "--plugin", cache + "/absent.so"}), 1, "can't load the plugin");
  check_result(run({"source", "fil"}), 1, "the nearest is 'fill'");
  check_result(run({"source", "fill", "7"}), 1, "NAME=VALUE");
  check_result(run({"source", "fill", "N=x"}), 1, "parameter N: 'x' is not an integer");
}

}  // namespace
}  // namespace tilejit::test
