// The cases of the suite `host` that concern bundles and background compiles.
#include <thread>
#include <tilejit/kernels/gemm.hpp>
#include <tilejit/kernels/rows.hpp>

#include "bench/host.hpp"
#include "jit/warmer.hpp"
#include "runtime/artifact/classify.hpp"
#include "runtime/launch/specialization.hpp"
#include "support/temporary_folder.hpp"

namespace tilejit::bench {
namespace {

constexpr std::string_view target = "sm_90a";

void mark(int /*tag*/) {
  const lang::Tensor X("X", {1}, DType::i32);
  for (auto block : lang::Kernel(1)) X(block) = 1;
}

/// The median over the same number of entries, spread evenly among however many there are.
template <class LookUp>
double median_time(int entries, int repeats, LookUp look_up) {
  constexpr int samples = 100;
  std::vector<double> times;
  for (int entry = 0; entry < entries; entry += entries / samples) {
    const auto repeat = [&] {
      for (int i = 0; i < repeats; ++i) look_up(entry);
    };
    times.push_back(microseconds_of(repeat) / repeats);
  }
  return median(times);
}

}  // namespace

LookUpTimes time_look_ups(int entries) {
  const Function function = Jit("mark", mark)(0);
  const auto& code = detail::Specialization::of(function);
  const Variant variant = default_variant(code.signature());
  const Artifact& artifact = code.artifact(variant, parse_target(target));
  const test::TemporaryFolder folder;
  const cache::DiskCache disk(folder.path(), UINT64_MAX);
  const auto key_of = [](int entry) { return cache::digest_of(std::to_string(entry)); };
  cache::BundleBuilder builder;
  for (int entry = 0; entry < entries; ++entry) {
    cache::publish_file(disk.path_of(key_of(entry)), cache::encode_entry(key_of(entry), artifact));
    builder.add({"mark"},
                {cache::store(std::array{detail::to_parameter(entry)}), key_of(entry), {{variant, artifact}}});
  }
  builder.write(folder.path() / "bundle", "");
  const Jit jit = Bundle(folder.path() / "bundle").kernel("mark");

  LookUpTimes times;
  times.disk_us = median_time(entries, 1, [&](int entry) { disk.load(key_of(entry)).value(); });
  times.bundle_us = median_time(entries, 1, [&](int entry) { jit(entry).compile(target); });
  for (int entry = 0; entry < entries; ++entry) jit(entry);
  times.memory_us = median_time(entries, 100, [&](int entry) { jit(entry); });
  return times;
}

void write_library_bundle(const std::string& path, int kernels) {
  const kernels::Gemm gemm;
  const kernels::RmsNorm norm;
  const Device device = Device::open("cuda:0");
  const std::string best = best_target(device.traits().capability).name;
  const auto shaped = [&](int rows, int columns) { return TensorView(nullptr, DType::bf16, {rows, columns}, device); };
  std::vector<Function> functions;
  for (int i = 1; i <= kernels; ++i) {
    const TensorView x = shaped(16 * i, 64 * i);
    functions.push_back(i % 10 == 0 ? gemm.function({x, shaped(64 * i, 64 * i), x}) : norm.function({x, x}));
    functions.back().compile_async(best);
  }
  detail::Warmer warmer;
  std::ranges::reverse(functions);  // This thread starts from the other end.
  for (const Function& function : functions) warmer.warm({function, best});
  warmer.write_bundle(path, "");
}

double time_preload(const std::string& path, int kernels) {
  const Device device = Device::open("cuda:0");
  return microseconds_of([&] {
    if (Bundle(path).preload(device) != static_cast<std::size_t>(kernels)) throw Error("the bundle lacks kernels.");
  });
}

BackgroundTimes time_background_calls(int shapes) {
  const kernels::Gemm gemm;
  const kernels::RmsNorm norm;
  const Device device = Device::open("cuda:0");
  constexpr int most = 1024;
  const Array ones = device.upload(std::vector<float>(most * most, 1), {most, most}, DType::bf16);
  const Array out = device.empty({most, most}, DType::bf16);
  // The host times of a product and of a norm. Every third shape has odd rows.
  const auto call = [&](int shape) {
    const int m = 1 + 37 * shape % most, n = 64 + 8 * shape % 900 + (shape % 3 == 2 ? 1 : 0), k = n + 16;
    const auto dense = [](const Array& memory, int rows, int columns) {
      return memory.view({rows, columns}, {columns, 1});
    };
    const kernels::GemmArguments product{dense(ones, m, k), dense(ones, k, n), dense(out, m, n)};
    const kernels::RmsNormArguments rows{dense(ones, m, n), dense(out, m, n)};
    return std::array{microseconds_of([&] { gemm(product, {.background = true}); }),
                      microseconds_of([&] { norm(rows, {.background = true}); })};
  };
  call(0);
  wait_for_background();

  BackgroundTimes times;
  for (std::uint64_t fallbacks = 0; std::exchange(fallbacks, stats().fallbacks) != stats().fallbacks;) {
    const bool is_first = times.all_calls_us.empty();
    for (int shape = 1; shape <= shapes; ++shape) {
      for (const double time : call(shape)) times.all_calls_us.push_back(time);
    }
    if (is_first) times.first_calls_us = times.all_calls_us;
    if (times.all_calls_us.size() > 1'000'000) throw Error("a shape never got its own code.");
    device.synchronize();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return times;
}

}  // namespace tilejit::bench
