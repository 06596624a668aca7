#include <thread>

#include "base/environment.hpp"
#include "jit/kernels.hpp"
#include "support/fake_cuda.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace fs = std::filesystem;

/// Compiles `affine` as a new process would.
Stats compile_afresh(const fs::path& folder, int factor) {
  const Runtime runtime({.cache_dir = folder});
  Jit("affine", affine, runtime)(factor).compile("sm_90a");
  return runtime.stats();
}

TEST_CASE("code comes from memory, else from disk without lowering, else from NVRTC") {
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  const Stats cold = compile_afresh(folder.path(), 2);
  CHECK(std::tuple(cold.compiles, cold.disk_hits, cold.memory_hits) == std::tuple(1, 0, 0));
  for (const auto time : {cold.trace_time, cold.lower_time, cold.nvrtc_time, cold.disk_time}) CHECK(time.count() > 0);

  const Runtime runtime({.cache_dir = folder.path()});
  const Jit jit("affine", affine, runtime);
  jit(2).compile("sm_90a");
  CHECK(jit(2).compile_log("sm_90a") == "the fake's log");
  const Stats warm = runtime.stats();
  CHECK(std::tuple(warm.compiles, warm.disk_hits, warm.memory_hits) == std::tuple(0, 1, 1));
  CHECK(warm.lower_time.count() == 0);
  CHECK(nvrtc.started == 1);
}

TEST_CASE("kernels that differ in anything get their own entries") {
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  const Runtime runtime({.cache_dir = folder.path()});
  Jit(
      "k", [] { affine(2); }, runtime)()
      .compile("sm_80");
  Jit(
      "k", [] { affine(3); }, runtime)()
      .compile("sm_80");
  const Jit pair(
      "k", [](int a, int b) { affine(100 * a + b); }, runtime);
  pair(1, 23).compile("sm_80");
  pair(12, 3).compile("sm_80");
  pair(12, 3).compile("sm_90a");
  CHECK(runtime.stats().compiles == 5);
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 5);
}

TEST_CASE("a damaged entry is rebuilt") {
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  const LogCapture log;
  compile_afresh(folder.path(), 2);
  fs::resize_file(*fs::directory_iterator(folder.path()), 100);
  CHECK(compile_afresh(folder.path(), 2).compiles == 1);
  CHECK(compile_afresh(folder.path(), 2).disk_hits == 1);
}

TEST_CASE("a kernel runs from memory when its entry is gone or can't be written") {
  const FakeDriver driver;
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  const LogCapture log;
  const bool vanishes = GENERATE(true, false);
  // An entry over the limit is removed right after its rename.
  const Runtime runtime({.cache_dir = vanishes ? folder.path() : "/dev/null/cache", .cache_limit = 1});
  const Jit jit("affine", affine, runtime);
  const Array x = Device::open("cuda:0").empty({8}, DType::f32);
  for (const int factor : {2, 3, 2}) jit(factor)(x, x, 0);
  CHECK(driver.launches == 3);
  CHECK(runtime.stats().compiles == 2);
  CHECK(log.warnings.size() == (vanishes ? 0 : 1));
  CHECK(fs::is_empty(folder.path()));
}

TEST_CASE("child: use a warm cache without NVRTC", "[.]") {
  const FakeDriver driver;
  const Runtime runtime({.cache_dir = environment("WARM_CACHE"), .target = ""});
  const Jit jit("affine", affine, runtime);
  const Array x = Device::open("cuda:0").empty({8}, DType::f32), y = x.device().empty({8}, DType::f32);
  const auto run_backwards = [&] {
    for (const int factor : {4, 3, 2}) jit(factor)(x, y, 0);
  };
  {
    const std::jthread other(run_backwards);
    run_backwards();
  }
  CHECK(driver.launches == 6);
  CHECK(runtime.stats().disk_hits == 3);
  CHECK_THROWS_WITH(jit(5)(x, y, 0), contains("can't load NVRTC"));
}

TEST_CASE("a copied cache serves a new process that has no NVRTC") {
  const FakeNvrtc nvrtc;
  const TemporaryFolder original, copy;
  for (const int factor : {2, 3, 4}) compile_afresh(original.path(), factor);
  fs::copy(original.path(), copy.path());
  const ScopedVariable warm("WARM_CACHE", copy.path().c_str()), absent("TILEJIT_NVRTC", "/absent");
  CHECK(passes_in_new_process("child: use a warm cache without NVRTC"));
}

}  // namespace
}  // namespace tilejit::test
