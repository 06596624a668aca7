// Prints the results of the suite `host` as JSON, for bench.py.
#include "bench/host.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "attention_backward.hpp"
#include "bench/plain_programs.hpp"
#include "support/has_gpu.hpp"
#include "support/temporary_folder.hpp"

namespace tilejit::bench {
namespace {

using nlohmann::json;

constexpr std::string_view target = "sm_90a";
constexpr int bundled_kernels = 200;

std::string to_string(const Shape& shape) { return fmt::format("{}x{}x{}", shape.M, shape.N, shape.K); }

json row(std::string_view name, const Shape& shape, double ours_us, const json& peer = {}, const json& peer_us = {}) {
  return {{"case", fmt::format("{} {}", name, to_string(shape))},
          {"ours_us", ours_us},
          {"peer", peer},
          {"peer_us", peer_us}};
}

/// Everything from making the `Jit` to having the cubin in memory.
Stats compile_afresh(const Shape& shape, const RuntimeOptions& options) {
  const Runtime runtime(options);
  gemm_for(Jit("gemm_relu", gemm_relu, runtime), shape).compile(target);
  return runtime.stats();
}

/// Adds the time to trace, lower and print beside NVRTC's, and returns that.
double add_lowering_row(json& rows, const std::string& kernel, int rounds, const std::function<Stats()>& compile) {
  std::vector<double> lower, nvrtc;
  for (int round = 0; round < rounds; ++round) {
    const Stats stats = compile();
    lower.push_back(Microseconds(stats.trace_time + stats.lower_time).count());
    nvrtc.push_back(Microseconds(stats.nvrtc_time).count());
  }
  rows.push_back(
      {{"case", "lower " + kernel}, {"ours_us", median(lower)}, {"peer", "NVRTC"}, {"peer_us", median(nvrtc)}});
  return median(nvrtc);
}

void add_compile_rows(json& rows, const Shape& shape, int rounds) {
  compile_afresh(shape, {});  // Loads NVRTC, and fills the cache for the disk hits.
  const double nvrtc =
      add_lowering_row(rows, to_string(shape), rounds, [&] { return compile_afresh(shape, {.cache_dir = ""}); });
  rows.push_back(row("nvrtc", shape, nvrtc));
  add_lowering_row(rows, "attention backward", rounds, [] {
    const Runtime runtime({.cache_dir = ""});
    Jit("attention_backward", attention_backward::kernel, runtime)(128, true).compile(target);
    return runtime.stats();
  });
}

double time_disk_hit(const Shape& shape) {
  Stats stats;
  const double time = microseconds_of([&] { stats = compile_afresh(shape, {}); });
  if (stats.compiles != 0 || stats.disk_hits != 1) throw Error("the new process compiled instead of using the cache.");
  return time;
}

double time_in_new_process(const std::string& arguments) {
  std::FILE* const child = popen(fmt::format("/proc/{}/exe {}", getpid(), arguments).c_str(), "r");
  if (child == nullptr) throw Error("can't start a new process.");
  const json time = json::parse(child, nullptr, false);
  if (pclose(child) != 0) throw Error("the new process failed.");
  return time;
}

void add_look_up_rows(json& rows) {
  const LookUpTimes few = time_look_ups(100), many = time_look_ups(10000);
  for (const auto& [name, time] : {std::pair{"memory", &LookUpTimes::memory_us},
                                   {"bundle", &LookUpTimes::bundle_us},
                                   {"disk", &LookUpTimes::disk_us}}) {
    rows.push_back({{"case", fmt::format("look-up among 10,000: {}", name)},
                    {"ours_us", many.*time},
                    {"peer", "among 100"},
                    {"peer_us", few.*time}});
  }
}

void add_serving_rows(json& rows, const std::string& bundle) {
  const BackgroundTimes calls = time_background_calls(12);
  rows.push_back(
      {{"case", "background: the slowest call"},
       {"ours_us", std::ranges::max(calls.all_calls_us)},
       {"note", fmt::format("of {}, median {:.1f} us; {} first calls: median {:.1f}, at most {:.1f}",
                            calls.all_calls_us.size(), median(calls.all_calls_us), calls.first_calls_us.size(),
                            median(calls.first_calls_us), std::ranges::max(calls.first_calls_us))}});
  write_library_bundle(bundle, bundled_kernels);
  rows.push_back({{"case", fmt::format("preload {} kernels", bundled_kernels)},
                  {"ours_us", time_in_new_process(fmt::format("--preload '{}'", bundle))},
                  {"note", fmt::format("{} KiB", std::filesystem::file_size(bundle) >> 10)}});
}

json run_suite(const Shape& shape, const Shape& launch_shape, int rounds) {
  const test::TemporaryFolder cache;
  setenv("TILEJIT_CACHE_DIR", cache.path().c_str(), 1);
  json report = {{"gpu", nullptr}, {"rows", json::array()}};
  add_compile_rows(report["rows"], shape, rounds);

  std::vector<double> hits(rounds);
  for (double& hit : hits) hit = time_in_new_process("--disk-hit --shape " + to_string(shape));
  report["rows"].push_back(row("disk-hit", shape, median(hits)));
  add_look_up_rows(report["rows"]);

  if (!test::has_gpu()) {
    fmt::print(stderr, "There is no GPU, so the cases that launch or load code are left out.\n");
    return report;
  }
  const LaunchTimes times = time_launches(Jit("gemm_relu", gemm_relu), launch_shape, rounds);
  json launch = row("launch", launch_shape, times.ours_us, "cuLaunchKernel", times.bare_us);
  launch["note"] = fmt::format("{} allocations", times.allocations);
  report["rows"].push_back(launch);
  report["gpu"] = times.gpu;

  constexpr int workspace_mib = 8;
  const WorkspaceTimes round_trips = time_workspaces(workspace_mib << 20, rounds);
  json workspace =
      row("workspace", launch_shape, round_trips.own_pool_us, "the default pool", round_trips.default_pool_us);
  workspace["case"] = fmt::format("workspace {} MiB", workspace_mib);
  workspace["note"] = fmt::format("{:.1f} us with the caller's memory", round_trips.supplied_us);
  report["rows"].push_back(workspace);
  add_serving_rows(report["rows"], cache.path() / "bundle");
  return report;
}

}  // namespace
}  // namespace tilejit::bench

int main(int argc, char** argv) try {
  using namespace tilejit::bench;
  std::array<int, 3> shape = {4096, 4096, 4096}, launch_shape = {512, 512, 512};
  int rounds = 5;
  bool disk_hit = false;
  std::string bundle;
  CLI::App app("Measures what tilejit costs on the host");
  app.add_option("--shape", shape, "MxNxK of the GEMM that is compiled")->delimiter('x');
  app.add_option("--launch-shape", launch_shape, "MxNxK of the GEMM that is launched")->delimiter('x');
  app.add_option("--rounds", rounds, "How often each case runs")->check(CLI::PositiveNumber);
  app.add_flag("--disk-hit", disk_hit, "Be the new process of the case disk-hit");
  app.add_option("--preload", bundle, "Be the new process of the case preload");
  CLI11_PARSE(app, argc, argv);
  if (!bundle.empty()) return fmt::print("{}\n", time_preload(bundle, bundled_kernels)), EXIT_SUCCESS;

  const auto to_shape = [](const std::array<int, 3>& sizes) { return Shape{sizes[0], sizes[1], sizes[2]}; };
  const json result =
      disk_hit ? json(time_disk_hit(to_shape(shape))) : run_suite(to_shape(shape), to_shape(launch_shape), rounds);
  fmt::print("{}\n", result.dump());
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
