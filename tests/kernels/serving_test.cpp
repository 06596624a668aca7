// A workload's way from a recording to a sealed process, each step in a process of its own.
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <tilejit/kernels/attention.hpp>
#include <tilejit/kernels/gemm.hpp>
#include <tilejit/kernels/rows.hpp>
#include <tilejit/tilejit.hpp>

#include "base/environment.hpp"
#include "support/graph.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"

namespace tilejit::test {
namespace {

namespace fs = std::filesystem;
using enum DType;

/// A norm, a projection, and attention over its two heads.
class Workload {
 public:
  void launch(Stream stream = {}) const {
    kernels::RmsNorm()({x_, normal_}, {}, stream);
    kernels::Gemm()(product(), {}, stream);
    const auto heads = [](const Array& matrix) { return matrix.view({1, 2, tokens, 64}, {0, 64, width, 1}); };
    kernels::Attention()({heads(projected_), heads(normal_), heads(x_), heads(out_)}, {.causal = true}, stream);
  }

  void tune() const {
    kernels::RmsNorm()({x_, normal_});
    kernels::Gemm().tune(product());
  }

  /// Spoils all that was computed, so that the next run must do it again.
  std::string take_result() const {
    const std::vector<std::byte> bytes = out_.download<std::byte>();
    CHECK(std::ranges::all_of(out_.download<float>(), [](float value) { return std::abs(value) <= 1; }));
    for (const Array& array : {normal_, projected_, out_}) array.assign(std::vector<float>(tokens * width, NAN));
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  const Device device = Device::open(has_gpu() ? "cuda:0" : "sim:sm_90a");

 private:
  static constexpr int tokens = 24, width = 128;

  kernels::GemmArguments product() const { return {normal_, weights_, projected_}; }

  Array waves(int rows) const {
    std::vector<float> values(rows * width);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i * i % 1009));
    return device.upload(values, {rows, width}, bf16);
  }

  Array x_ = waves(tokens), weights_ = waves(width);
  Array normal_ = waves(tokens), projected_ = waves(tokens), out_ = waves(tokens);
};

fs::path shared(const char* name) { return fs::path(environment("SERVING_FOLDER")) / name; }

std::string text_of(const fs::path& path) { return {std::istreambuf_iterator<char>(std::ifstream(path).rdbuf()), {}}; }

TEST_CASE("attention's usual kernel stands in for the one for few queries") {
  const Device device = Device::open(devices().back());
  const Array ones = device.upload(std::vector<float>(3 * 64, 1), {1, 1, 3, 64}, f16);
  const std::uint64_t before = stats().fallbacks;
  for (int call = 0; call < 2; ++call) {
    const Array out = device.empty({1, 1, 3, 64}, f16);
    kernels::Attention()({ones, ones, ones, out}, {.background = true});
    CHECK(out.download<float>() == ones.download<float>());
    CHECK(stats().fallbacks == before + 1);
    wait_for_background();
  }
}

TEST_CASE("child: record a workload", "[.]") {
  const Workload workload;
  Runtime::global().configure({.cache_dir = shared("cache"), .record = ""});
  if (workload.device.is_gpu()) workload.tune();
  Runtime::global().configure({.cache_dir = shared("cache")});
  workload.launch();
  std::ofstream(shared("result")) << workload.take_result();
}

TEST_CASE("child: serve sealed", "[.]") {
  Runtime::global().configure({.cache_dir = shared("read-only")});
  const Workload workload;
  const std::string recorded = text_of(shared("result"));
  if (workload.device.is_gpu()) {
    const Graph graph(workload.device, [&](Stream stream) { workload.launch(stream); });  // Nothing is loaded yet.
    for (int replay = 0; replay < 2; ++replay) {
      graph.replay();
      CHECK((workload.take_result() == recorded));
    }
    CHECK(Bundle().preload(workload.device) >= 3);
  }
  workload.launch();
  CHECK((workload.take_result() == recorded));
  CHECK(std::tuple(stats().compiles, stats().disk_hits, stats().bundle_hits) == std::tuple(0, 0, 3));
  CHECK_THAT(text_of("/proc/self/maps"), !contains("libnvrtc"));
}

TEST_CASE("a recorded workload is bundled without a GPU, and served sealed with the same results", "[gpu]") {
  const TemporaryFolder folder;
  const ScopedVariable where("SERVING_FOLDER", folder.path().c_str());
  fs::create_directory(shared("cache"));
  {
    const ScopedVariable record("TILEJIT_RECORD", shared("recording").c_str());
    REQUIRE(passes_in_new_process("child: record a workload"));
  }
  for (const fs::path& entry : fs::directory_iterator(shared("cache"))) {
    if (entry.extension() == ".tjk") fs::remove(entry);  // Only the tuning results go along.
  }
  REQUIRE(succeeded(start_child([] {
    const ScopedVariable no_gpu("CUDA_VISIBLE_DEVICES", "");
    const fs::path command = fs::read_symlink("/proc/self/exe").parent_path() / "../bin/tilejit";
    return execl(command.c_str(), "tilejit", "warm", shared("recording").c_str(), "--quiet", "--cache-dir",
                 shared("cache").c_str(), "--bundle", shared("bundle").c_str(), nullptr) == 0;
  })));
  fs::remove_all(shared("cache"));
  fs::create_directory(shared("read-only"));
  fs::permissions(shared("read-only"), fs::perms{0555});
  const ScopedVariable bundle("TILEJIT_BUNDLE", shared("bundle").c_str()), sealed("TILEJIT_SEALED", "1");
  const ScopedVariable no_nvrtc("TILEJIT_NVRTC", "/absent");
  CHECK(passes_in_new_process("child: serve sealed"));
  CHECK(fs::is_empty(shared("read-only")));
}

}  // namespace
}  // namespace tilejit::test
