// What `Attention` and `PagedAttention` both take. Whatever no query sees holds NaN.
#include <cmath>

#include "kernels/launches.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;

/// Decode, speculation and a chunk of prefill.
Problem mixed_batch(int head_size = 64, int heads = 4, int key_heads = 2) {
  Problem problem({{1, 150}, {3, 97}, {70, 201}}, head_size, heads, key_heads);
  problem.causal = true;
  return problem;
}

void check_both(Device device, Problem problem, int page_size = 16) {
  problem.poison_unseen();
  check_results(problem, run_packed(device, problem));
  check_results(problem, run_paged(device, problem, page_size, {.blocks = 5 * problem.key_heads}));
}

TEST_CASE("attention takes any head size that is a multiple of 8, and narrower values") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [size, value_size] = GENERATE(
      table<int, int>({{8, 8}, {72, 72}, {80, 80}, {192, 128}, {200, 200}, {264, 264}, {512, 512}, {576, 40}}));
  CAPTURE(device.name(), size);
  Problem problem({{2, 70}, {20, 35}}, size, 2, 1);
  problem.causal = true;
  problem.narrow_values(value_size);
  check_both(device, problem);
}

TEST_CASE("attention keeps to a window, a chunk and a range of keys") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [causal, window, chunk, has_ranges] = GENERATE(table<bool, int, int, bool>(
      {{true, 37, 0, false}, {false, 37, 0, true}, {true, 0, 48, true}, {false, 30, 50, false}, {false, 0, 0, true}}));
  CAPTURE(device.name(), causal, window, chunk);
  Problem problem = mixed_batch();
  std::tie(problem.causal, problem.window, problem.chunk) = std::tie(causal, window, chunk);
  if (has_ranges) {
    problem.has_key_ranges = true;
    problem.sequences[0].key_range = {40, 30};
    problem.sequences[1].key_range = {5, 1000};
    problem.sequences[2].key_range = {141, 190};
  }
  check_both(device, problem);
}

TEST_CASE("attention caps scores, and has sinks") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem = mixed_batch();
  problem.sequences.push_back(Problem({{2, 0}}, 64, 4, 2).sequences[0]);
  problem.soft_cap = GENERATE(0.0F, 1.5F);
  problem.sinks = {4, -1.5F, -INFINITY, 200};
  check_both(device, problem);
}

TEST_CASE("attention reads fp8 keys and values with a scale for each head") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [dtype, kv_dtype, size, soft_cap] =
      GENERATE(table<DType, DType, int, float>({{bf16, e4m3, 128, 0}, {f16, e5m2, 64, 3}, {f16, e4m3, 72, 0}}));
  CAPTURE(device.name(), size);
  Problem problem = mixed_batch(size);
  problem.dtype = dtype;
  problem.soft_cap = soft_cap;
  problem.window = 90;
  problem.quantize(kv_dtype);
  check_both(device, problem);
}

TEST_CASE("with an fp8 cache, bf16 queries may lie far outside f16's range") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const float magnitude = GENERATE(0x1p-40F, 0x1p40F);
  CAPTURE(device.name(), magnitude);
  Problem problem({{1, 200}, {2, 90}}, 64, 4, 2);
  problem.causal = true;
  problem.quantize(e4m3);
  for (Sequence& sequence : problem.sequences) {
    for (float& element : sequence.q) element *= magnitude;
  }
  problem.scale = 0.125F / magnitude;
  check_results(problem, run_paged(device, problem, 16));
}

TEST_CASE("attention skips what a block mask hides") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [block, causal] = GENERATE(table<int, bool>({{64, true}, {128, false}}));
  CAPTURE(device.name(), block);
  Problem problem({{1, 300}, {150, 290}}, 64, 2, 2);
  problem.causal = causal;
  problem.mask_block = block;
  problem.block_mask = [](int batch, int head, int row, int column) { return (batch + head + row + column) % 3 == 1; };
  problem.has_key_ranges = true;
  problem.sequences[1].key_range = {7, 280};
  check_both(device, problem);
}

TEST_CASE("attention on a static cache aligns the queries with each length") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem({{5, 140}, {5, 9}, {5, 0}, {5, 3}}, 64, 2, 1);
  problem.causal = GENERATE(false, true);
  problem.has_key_ranges = GENERATE(false, true);
  if (problem.has_key_ranges) problem.sequences[0].key_range = {130, 138};
  problem.poison_unseen();
  check_results(problem, run_batched(device, problem));
}

TEST_CASE("attention serves the heads of public models, in 99 KB of shared memory too") {
  const Device device = Device::open(GENERATE("sim:sm_90a", "sim:sm_86"));
  const auto [model, size, value_size, group] = GENERATE(table<std::string, int, int, int>({
      {"Llama 3.2 3B", 128, 128, 3},
      {"Llama 4", 128, 128, 5},
      {"Qwen3 235B", 128, 128, 16},
      {"Gemma 2 and 3", 256, 256, 2},
      {"Gemma 4, global", 512, 512, 8},
      {"Phi-2", 80, 80, 1},
      {"Phi-3", 96, 96, 1},
      {"gpt-oss", 64, 64, 8},
      {"DeepSeek-V3, prefill", 192, 128, 1},
      {"SigLIP", 72, 72, 1},
  }));
  CAPTURE(device.name(), model);
  Problem problem({{1, 40}, {40 / group + 5, 50}}, size, group, 1);
  problem.causal = true;
  problem.narrow_values(value_size);
  check_results(problem, run_packed(device, problem));
  check_results(problem, run_paged(device, problem, 16, {.blocks = 2}));
}

}  // namespace
}  // namespace tilejit::test
