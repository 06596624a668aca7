// Every option of Attention against plain C++, and the faults that attention kernels are known for.
#include <cmath>
#include <limits>

#include "kernels/launches.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using kernels::AttentionSchedule;

/// Every logit is `logit`, and every column of key j's value is `values[j]`.
Problem constant_problem(int queries, float logit, const Floats& values) {
  Problem problem({{queries, static_cast<int>(values.size())}});
  Sequence& sequence = problem.sequences[0];
  std::ranges::fill(sequence.q, 1);
  std::ranges::fill(sequence.k, -1);
  for (std::size_t i = 0; i < sequence.v.size(); ++i) sequence.v[i] = values[i / 64];
  problem.scale = -logit / 64;
  return problem;
}

TEST_CASE("attention takes every head size, in f16 and bf16") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [size, dtype] = GENERATE(table<int, DType>({{64, f16}, {96, bf16}, {128, f16}, {256, bf16}}));
  CAPTURE(device.name(), size);
  Problem problem({{70, 135}}, size);
  problem.dtype = dtype;
  problem.causal = size >= 128;
  check_results(problem, run_batched(device, problem));
}

TEST_CASE("causal and windowed attention align the last query with the last key") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [causal, window] = GENERATE(table<bool, int>({{true, 0}, {true, 34}, {false, 33}}));
  const auto lengths = GENERATE(std::pair(130, 130), std::pair(140, 50), std::pair(3, 97));
  CAPTURE(device.name(), causal, window, lengths.first);
  Problem problem({lengths});
  problem.causal = causal;
  problem.window = window;
  check_results(problem, run_batched(device, problem, small_tiles));
}

TEST_CASE("a window may be one key or the largest int") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem({{5, 40}});
  problem.window = GENERATE(1, std::numeric_limits<int>::max());
  CAPTURE(device.name(), problem.window);
  check_results(problem, run_batched(device, problem, small_tiles));
}

TEST_CASE("attention skips the tiles outside its band") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem({{8, 104}});
  problem.causal = true;
  problem.window = 20;
  std::fill_n(problem.sequences[0].v.begin(), 64 * 64, NAN);  // would spread even under a weight of 0
  check_results(problem, run_batched(device, problem, small_tiles));
}

TEST_CASE("every schedule serves batches of grouped heads") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  kernels::AttentionTuning tuning = small_tiles;
  tuning.schedule = GENERATE(AttentionSchedule::plain, AttentionSchedule::persistent, AttentionSchedule::paired);
  CAPTURE(device.name(), tuning.schedule);
  Problem problem({{66, 20}, {66, 20}}, 64, 4, 2);
  problem.scale = 0.05F;
  check_results(problem, run_batched(device, problem, tuning));
}

TEST_CASE("attention takes dense and unaligned views, and needs no log-sum-exp") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int gap = GENERATE(0, 1);
  CAPTURE(device.name(), gap);
  const int rows = 20, stride = 64 + gap;
  const Problem problem({{rows, rows}});
  const auto spread = [&](const Floats& dense) {
    Floats values(rows * stride, NAN);
    for (int row = 0; row < rows; ++row) std::copy_n(&dense[row * 64], 64, &values[row * stride + gap]);
    return device.upload(values, {rows * stride}, bf16);
  };
  const auto view = [&](const Array& array) { return array.view({1, 1, rows, 64}, {0, 0, stride, 1}, gap); };
  const Sequence& sequence = problem.sequences[0];
  const Array q = spread(sequence.q), k = spread(sequence.k), v = spread(sequence.v);
  const Array out = unwritten(device, {rows * stride}, bf16);
  kernels::Attention()({view(q), view(k), view(v), view(out)}, {.tuning = small_tiles});
  Floats got = out.download<float>();
  std::erase(got, sentinel);
  check_results(problem, {got});
}

TEST_CASE("attention takes empty problems") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Problem problem({GENERATE(std::pair(0, 5), std::pair(5, 0), std::pair(1, 1))});
  CAPTURE(device.name(), problem.sequences[0].queries, problem.sequences[0].keys);
  check_results(problem, run_batched(device, problem, small_tiles));
}

TEST_CASE("packed sequences see neither each other nor the NaN around them") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem({{70, 33}, {0, 4}, {1, 65}, {3, 0}, {64, 40}}, 64, 2, 1);
  kernels::AttentionTuning tuning = small_tiles;
  if (GENERATE(false, true)) {
    problem.causal = true;
    problem.window = 30;
    tuning.schedule = AttentionSchedule::persistent;
  }
  CAPTURE(device.name(), problem.causal);
  check_results(problem, run_packed(device, problem, tuning));
}

TEST_CASE("a fully masked tile leaves no trace") {
  using kernels::ScorePosition;
  // One of the two hides the tile that is visited first.
  static const kernels::Attention early("early_keys", {.mask = [](const ScorePosition& at) { return at.key < 32; }});
  static const kernels::Attention late("late_keys", {.mask = [](const ScorePosition& at) { return at.key >= 32; }});
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Problem problem = constant_problem(1, -200, Floats(64, 3));
  CHECK(run_batched(device, problem, small_tiles, early).out == Floats(64, 3));
  CHECK(run_batched(device, problem, small_tiles, late).out == Floats(64, 3));
}

TEST_CASE("no finite number stands in for -inf") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem = constant_problem(5, -70000, {2, 6});
  problem.causal = true;
  const Results results = run_batched(device, problem);
  const Floats want{0, 0, 0, 2, 4};
  for (std::size_t i = 0; i < results.out.size(); ++i) REQUIRE(results.out[i] == want[i / 64]);
  for (const int row : {0, 1, 2}) CHECK(results.log_sum_exp[row] == -INFINITY);
  CHECK(results.log_sum_exp[3] == Approx(-70000).epsilon(1e-6));
  CHECK(results.log_sum_exp[4] == Approx(-70000 + std::log(2)).epsilon(1e-6));
}

}  // namespace
}  // namespace tilejit::test
