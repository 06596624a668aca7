// Timing candidates and keeping winners, with a fake driver whose clock the tests move.
#include <fstream>
#include <map>
#include <thread>

#include "jit/allocation_count.hpp"
#include "jit/kernels.hpp"
#include "support/fake_cuda.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
namespace fs = std::filesystem;
using enum DType;

struct FakeTuning {
  FakeTuning() {
    driver.on_launch = [this](const FakeLaunch& launch, void** /*parameters*/) {
      last_threads = static_cast<int>(launch.threads);
      driver.clock_us += cost_us.at(last_threads);
      if (order.size() < order.capacity()) order.push_back(last_threads);
    };
  }

  /// As a new process would make it. With 96 threads it takes only even lengths, and with 128 it needs a workspace.
  Jit new_jit(const char* target = "") const {
    const auto kernel = [this](int threads) {
      if (threads == withdrawn) throw std::invalid_argument("no longer allowed");
      const auto N = T::dynamic("N");
      T::Tensor X("X", {N}, f32);
      const auto out = threads == 128 ? T::Buffer(T::alloc_global({N}, f32)) : T::Buffer(X);
      for (auto i : T::Kernel(N, {.threads = threads, .cluster = threads == 96 ? 2 : 1})) {
        out(i) = X(i) + (threads == edited ? 2 : 1);
      }
    };
    return {"kernel", kernel, Runtime({.cache_dir = folder.path(), .target = target})};
  }

  TensorView first(int count, int offset = 0) const { return x.view({count}, {1}, offset); }
  TuneResult tune_on(const Jit& which, int count = 100) const { return tune(which, candidates, {first(count)}); }

  /// Of the kernel that a tuned call of the reference launches.
  int tuned_threads(const Jit& which, int count = 100, int offset = 0) const {
    which(32).tuned()(first(count, offset));
    return last_threads;
  }

  std::vector<fs::path> stored() const {
    std::vector<fs::path> files;
    for (const auto& file : fs::recursive_directory_iterator(folder.path() / "tuning")) {
      if (file.is_regular_file()) files.push_back(file);
    }
    return files;
  }

  FakeDriver driver;
  FakeNvrtc nvrtc;
  TemporaryFolder folder;
  std::map<int, double> cost_us{{32, 12}, {64, 10}, {96, 40}, {128, 40}};
  std::vector<Candidate> candidates{{32}, {64}, {96}, {128}};
  std::vector<int> order;
  int last_threads = 0, edited = 0, withdrawn = 0;
  Array x = Device::open("cuda:0").upload(std::vector<float>(1000), {1000}, f32);
  Jit jit = new_jit();
};

TEST_CASE_METHOD(FakeTuning, "a kernel that gains a last parameter keeps its winners for the default") {
  const auto kernel = [](int threads, bool /*unused*/) {
    T::Tensor X("X", {T::dynamic("N")}, f32);
    for (auto i : T::Kernel(T::dynamic("N"), {.threads = threads})) X(i) = 1;
  };
  const auto runtime = [&] { return Runtime({.cache_dir = folder.path()}); };
  tune(Jit(
           "grown", [&](int threads) { kernel(threads, false); }, {"threads"}, runtime()),
       {{32}, {64}}, {first(100)});
  const Jit grown("grown", kernel, {"threads", {"added", false}}, runtime());
  for (const bool added : {false, true}) {
    grown(32, added).tuned()(first(100));
    CHECK(last_threads == (added ? 32 : 64));
  }
}

TEST_CASE_METHOD(FakeTuning, "a tuned function explains the winner that its arguments would get") {
  tune_on(jit);
  const std::vector<Argument> arguments{first(100)};
  CHECK_THAT(jit(32).tuned().explain("sm_90a", arguments).text(), contains("blocks of 64 threads"));
  CHECK_THAT(jit(32).explain("sm_90a", arguments).text(), contains("blocks of 32 threads"));
  CHECK_THAT(jit(32).tuned().explain().text(), contains("blocks of 32 threads") && contains("a tuned winner instead"));
}

TEST_CASE_METHOD(FakeTuning, "candidates take turns from a cold cache, and the fastest wins") {
  CHECK(tuned_threads(jit) == 32);
  order.reserve(1000);
  const int live = driver.live_allocations;
  const TuneResult result = tune_on(jit);
  CHECK(result.winner == 1);
  CHECK(result.trials.at(0).microseconds == Approx(12));
  CHECK(result.trials.at(2).microseconds == Approx(40));
  CHECK(driver.flushes == static_cast<int>(order.size() - candidates.size()));  // All but the launches that check.
  CHECK(std::ranges::count(order, 96) < std::ranges::count(order, 32) / 2);
  order.erase(std::unique(order.begin(), order.end()), order.end());
  CHECK(std::ranges::count(order, 64) > 3);
  CHECK((driver.live_allocations == live && driver.live_events == 0));

  CHECK(tuned_threads(jit) == 64);
  jit(32)(first(100));
  CHECK(last_threads == 32);
}

TEST_CASE_METHOD(FakeTuning, "the reference keeps its place against a gain that may be noise") {
  cost_us[64] = 11.95;
  CHECK(tune_on(jit).winner == 0);
  CHECK(tuned_threads(jit) == 32);
  CHECK(tune_on(new_jit()).trials.empty());
}

TEST_CASE_METHOD(FakeTuning, "candidates compile in parallel, and one that fails to is skipped") {
  jit(32)(first(100));
  nvrtc.delay = std::chrono::milliseconds(100);
  nvrtc.failures = 1;
  int started = 0;
  const auto note = [&](std::string_view stage, int done, int /*total*/) {
    if (stage == "compiling" && done == 2) started = nvrtc.started;
  };
  const TuneResult result = tune(jit, candidates, {first(100)}, {.progress = note});
  CHECK(std::ranges::count(result.trials, "", &Trial::rejection) == 3);
  if (std::thread::hardware_concurrency() > 1) CHECK(started > 2);
}

TEST_CASE_METHOD(FakeTuning, "a stored winner is reused until the question changes") {
  tune_on(jit);
  const int launches = driver.launches;
  const TuneResult again = tune_on(new_jit());
  CHECK((again.winner == 1 && again.trials.empty() && driver.launches == launches));

  cost_us[128] = 1;
  CHECK(tune(jit, candidates, {first(100)}, {.again = true}).winner == 3);
  CHECK(tuned_threads(jit) == 128);
  candidates.pop_back();
  CHECK(tune_on(jit).winner == 1);
  CHECK(stored().size() == 1);
  CHECK(tuned_threads(new_jit()) == 64);
  CHECK(tuned_threads(new_jit("sm_90")) == 32);
}

TEST_CASE_METHOD(FakeTuning, "a look-up reads the disk once, and then allocates nothing") {
  tune_on(jit);
  const Jit next = new_jit();
  CHECK(tuned_threads(next) == 64);
  fs::remove_all(folder.path() / "tuning");
  const long before = allocation_count();
  const int near = tuned_threads(next, 120), far = tuned_threads(next, 10);
  CHECK((near == 64 && far == 32));
  const long once_loaded = allocation_count();
  tuned_threads(next, 130);
  tuned_threads(next, 20);
  const long at_last = allocation_count();
  CHECK((once_loaded > before && at_last == once_loaded));
}

TEST_CASE_METHOD(FakeTuning, "a winner serves only calls that are like its own and that it can take") {
  tune_on(jit, 100);
  cost_us[96] = 1;
  tune_on(jit, 200);
  cost_us[128] = 0.5;
  tune_on(jit, 800);
  const Jit next = new_jit();
  CHECK(std::vector{tuned_threads(next, 130), tuned_threads(next, 144), tuned_threads(next, 400)} ==
        std::vector{64, 96, 32});
  CHECK(tuned_threads(next, 100, 1) == 32);
  CHECK(tuned_threads(next, 201) == 32);

  const Function tuned = next(32).tuned();
  CHECK(tuned.workspace_bytes(std::vector<Argument>{first(800)}) == 3328);
  tuned.with_workspace(x.device().empty({3328}, u8))(first(800));
  CHECK(last_threads == 128);
  tuned.with_workspace(x.device().empty({256}, u8))(first(800));
  CHECK(last_threads == 32);
}

TEST_CASE_METHOD(FakeTuning, "a stale winner gives way to the reference, with one warning") {
  tune_on(jit);
  const std::string fault = GENERATE("has changed since", "no longer allowed", "can't compile", "is damaged");
  if (fault == "has changed since") edited = 64;
  if (fault == "no longer allowed") withdrawn = 64;
  if (fault == "is damaged") std::ofstream(stored().at(0), std::ios::app) << '!';
  if (fault == "can't compile") {
    for (const auto& file : fs::directory_iterator(folder.path())) {
      if (file.is_regular_file()) fs::remove(file);
    }
    nvrtc.failures = 1;
  }
  const LogCapture log;
  const Jit next = new_jit();
  CHECK((tuned_threads(next) == 32 && tuned_threads(next) == 32));
  REQUIRE(log.warnings.size() == 1);
  CHECK_THAT(log.warnings[0], contains(fault));
  CHECK(tune_on(next).trials.size() == 4);
  CHECK(tuned_threads(next) == (withdrawn == 64 ? 32 : 64));
}

TEST_CASE_METHOD(FakeTuning, "an edited reference has no winner, nor has a function whose Jit is gone") {
  tune_on(jit);
  const Function orphan = new_jit()(32).tuned();
  orphan(first(100));
  CHECK(last_threads == 32);
  edited = 32;
  CHECK(tuned_threads(new_jit()) == 32);
}

TEST_CASE_METHOD(FakeTuning, "processes that tune at once lose and damage nothing") {
  std::vector<pid_t> children;
  for (const int count : {10, 100, 100, 100, 1000}) {
    children.push_back(start_child([&] { return tune(jit, candidates, {first(count)}, {.again = true}).winner == 1; }));
  }
  CHECK(std::ranges::all_of(children, succeeded));
  CHECK(stored().size() == 3);
  for (const int count : {10, 100, 1000}) CHECK(tuned_threads(jit, count) == 64);
}

TEST_CASE_METHOD(FakeTuning, "tuning is refused during a capture before it can break it") {
  driver.captured = FakeDriver::stream(0);
  const int breaks = driver.capture_breaks;
  CHECK_THROWS_WITH(tune(jit, candidates, {x}, {.stream = driver.captured}), contains("during a graph capture"));
  CHECK_THROWS_WITH(tune(jit, candidates, {x}), contains("during a graph capture"));
  CHECK_THROWS_WITH(tune(jit, candidates, {x}, {.stream = FakeDriver::stream(1)}), contains("another GPU"));
  CHECK((driver.capture_breaks == breaks && driver.launches == 0));
}

}  // namespace
}  // namespace tilejit::test
