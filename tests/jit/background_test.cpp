// Fallbacks and asynchronous compiles.
#include <semaphore>
#include <thread>

#include "base/environment.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "jit/allocation_count.hpp"
#include "jit/kernels.hpp"
#include "runtime/cache/files.hpp"
#include "runtime/driver/profiler_range.hpp"
#include "support/fake_cuda.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
using enum DType;
using namespace std::chrono_literals;

constexpr int dynamic_threads = 32;

/// X += 1, for a static or a dynamic N.
void add_one(const T::Expr& N, int threads) {
  T::Tensor X("X", {N}, f32);
  for (auto block : T::Kernel(T::ceildiv(N, 64), {.threads = threads})) {
    for (auto i : T::Parallel(64)) X(block * 64 + i) += 1;
  }
}

struct Pair {
  ~Pair() { wait_for_background(); }

  Runtime runtime{{.cache_dir = "", .target = ""}};
  std::counting_semaphore<> traces{100};
  Function dynamic = Jit(
      "any", [] { add_one(T::dynamic("N"), dynamic_threads); }, runtime)();
  Jit plain{"sized", [this](int N, int threads) { traces.acquire(), add_one(N, threads); }, runtime};
  Jit jit = plain.with_fallback(dynamic);
};

struct FakeGpuOnly {
  FakeDriver driver;
  FakeNvrtc nvrtc;
};

struct FakePair : FakeGpuOnly, Pair {
  FakePair() {
    driver.on_launch = [this](const FakeLaunch& launch, void** /*parameters*/) {
      last_threads = static_cast<int>(launch.threads);
      driver.clock_us += 1000.0 / last_threads;
    };
    dynamic.compile_async(x.device()).wait();
  }

  /// Of the kernel that ran.
  int threads_of(const Function& function, int count, int offset = 0) const {
    function(x.view({count}, {1}, offset));
    return last_threads;
  }

  Array x = Device::open("cuda:0").empty({1024}, f32);
  int last_threads = 0;
};

TEST_CASE_METHOD(Pair, "a new shape runs the fallback, even before it is traced, and then its own code") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Array x = device.upload(std::vector<float>(100, 0), {100}, f32);
  while (traces.try_acquire()) continue;
  for (int i = 0; i < 2; ++i) jit(100, 64)(x);
  traces.release(2);  // A CPU device traces again at the launch.
  wait_for_background();
  jit(100, 64)(x);
  CHECK(x.download<float>() == std::vector<float>(100, 3));
  CHECK(runtime.stats().fallbacks == 2);
}

TEST_CASE_METHOD(FakePair, "no call waits for a compile, whatever its shape and alignment") {
  CHECK(threads_of(jit(8, 64), 8) == dynamic_threads);
  wait_for_background();
  const int compiled = nvrtc.finished;
  nvrtc.delay = 300ms;
  CHECK(threads_of(jit(8, 64), 8) == 64);
  CHECK(threads_of(jit(8, 64), 8, 1) == dynamic_threads);
  for (int i = 0; i < 50; ++i) CHECK(threads_of(jit(9, 64), 9, 2) == dynamic_threads);
  CHECK(nvrtc.finished == compiled);
  wait_for_background();
  CHECK(nvrtc.started == compiled + 2);

  const long before = allocation_count();
  const int threads = threads_of(jit(9, 64), 9, 2);
  CHECK((allocation_count() == before && threads == 64));
  CHECK_THROWS_WITH(threads_of(jit(9, 64), 10), contains("sized: argument X has shape [10], but must have [9]"));
  CHECK(jit(9, 64).source("sm_80") == plain(9, 64).source("sm_80"));
}

TEST_CASE_METHOD(FakePair, "code that can't be made leaves the fallback in its place, with one warning") {
  const LogCapture log;
  for (int i = 0; i < 3; ++i) {
    CHECK(threads_of(jit(8, 33), 8) == dynamic_threads);
    wait_for_background();
  }
  REQUIRE(log.warnings.size() == 1);
  CHECK_THAT(log.warnings[0], contains("keeps running its fallback") && contains("33"));
}

TEST_CASE_METHOD(FakePair, "a variant that can't be made doesn't hold back the others") {
  threads_of(jit(9, 64), 9, 1);  // Readies all of the fallback's code, whose compile could take the failure.
  wait_for_background();
  const LogCapture log;
  nvrtc.failures = 1;
  for (int call = 0; call < 3; ++call) {
    CHECK(threads_of(jit(8, 64), 8, 1) == dynamic_threads);
    wait_for_background();
  }
  CHECK(log.warnings.size() == 1);
  threads_of(jit(8, 64), 8);
  wait_for_background();
  CHECK(threads_of(jit(8, 64), 8) == 64);
}

TEST_CASE_METHOD(FakePair, "the simulator records background work, and keeps the fallback for what a seal forbids") {
  const TemporaryFolder folder;
  const std::string cache = folder.path() / "cache", recording = folder.path() / "seen";
  const Array values = Device::open("sim:sm_90a").upload(std::vector<float>(8, 0), {8}, f32);
  runtime.configure({.cache_dir = cache, .record = recording});
  dynamic.compile("sm_90a");
  jit(8, 64)(values);
  wait_for_background();
  CHECK_THAT(cache::read_file(recording).value_or(""), contains("sized"));

  const LogCapture log;
  runtime.configure({.cache_dir = cache, .sealed = true});
  for (int call = 0; call < 2; ++call) {
    jit(8, 128)(values);
    wait_for_background();
  }
  CHECK(values.download<float>() == std::vector<float>(8, 3));
  CHECK(log.warnings.size() == 1);
}

TEST_CASE_METHOD(FakePair, "tuning never times the fallback, and a winner is awaited too") {
  REQUIRE(tune(jit, {{8, 64}, {8, 128}}, {x.view({8}, {1})}).winner == 1);
  CHECK(runtime.stats().fallbacks == 0);
  CHECK(threads_of(jit(8, 64).tuned(), 8) == dynamic_threads);
  wait_for_background();
  CHECK(threads_of(jit(8, 64).tuned(), 8) == 128);
}

TEST_CASE_METHOD(FakePair, "an asynchronous compile can be polled and awaited") {
  nvrtc.delay = 100ms;
  const Compilation compilation = plain(8, 64).compile_async("sm_90a");
  CHECK_FALSE(compilation.finished());
  while (!compilation.finished()) std::this_thread::sleep_for(1ms);
  CHECK(nvrtc.finished == 2);
  compilation.wait();
  CHECK(threads_of(plain(8, 64), 8) == 64);
  CHECK(nvrtc.started == 2);
  CHECK_THROWS_WITH(jit(8, 33).compile_async("sm_80").wait(), contains("33"));
  CHECK_THROWS_WITH(plain(8, 64).compile_async("hopper"), contains("is not a target"));
}

#ifndef __SANITIZE_THREAD__  // It allows no new thread in the child of a process that has several.
TEST_CASE_METHOD(FakePair, "a forked child takes up the work that was queued") {
  nvrtc.delay = 20ms;
  for (int count = 1; count <= 20; ++count) threads_of(jit(count, 64), count);
  const Compilation last = plain(21, 64).compile_async("sm_90a");
  CHECK(succeeded(start_child([&] {
    last.wait();
    threads_of(jit(20, 64), 20);
    wait_for_background();
    return threads_of(jit(20, 64), 20) == 64;
  })));
}
#endif

TEST_CASE("child: return from main during background compiles", "[.]") {
  cuda::replace_nvrtc(nullptr);  // The tests' cache would finish them all before main returns.
  static const Jit jit("affine", affine);
  std::vector<Function> traced;
  for (int factor = 0; factor < 100; ++factor) traced.push_back(jit(factor));
  for (const Function& function : traced) function.compile_async("sm_80");
  std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(environment("DELAY_MS"))));
  CHECK(stats().compiles < 100);
}

TEST_CASE("a process may exit during background compiles") {
  for (int run = 0; run < 50; ++run) {
    const ScopedVariable delay("DELAY_MS", std::to_string(run).c_str());
    REQUIRE(passes_in_new_process("child: return from main during background compiles"));
  }
}

TEST_CASE("a profiler sees each compile as a range") {
  static std::string events;
  static constexpr cuda::Nvtx table{[](const char* message) { return events += message, 0; },
                                    [] { return events += ';', 0; }};
  FakeNvrtc nvrtc;
  nvrtc.failures = 1;
  const Function function = Jit("affine", affine, Runtime({.cache_dir = ""}))(2);
  cuda::replace_nvtx(&table);
  CHECK_THROWS(function.compile("sm_80"));
  for (int i = 0; i < 2; ++i) function.compile("sm_90");
  cuda::replace_nvtx(nullptr);
  CHECK(events == "tilejit: compiling affine(2) for sm_80;tilejit: compiling affine(2) for sm_90;");
}

}  // namespace
}  // namespace tilejit::test
