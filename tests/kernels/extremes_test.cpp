// Scores of any size, and NaN where no query looks.
#include <cmath>

#include "kernels/launches.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using kernels::ScorePosition;

/// With a split for each tile of keys, or with none.
Results run_decode(Device device, const Problem& problem, bool splits, const kernels::PagedDecode& decode = {}) {
  const PagedCache cache(device, problem, 16, lang::ceildiv(problem.sequences[0].keys, 16));
  decode(cache.arguments(), {.scale = problem.scale, .tuning = {.tile_keys = 64, .blocks = splits ? 64 : 1}});
  return cache.results();
}

/// Makes the keys and values from `first` up to `end` NaN and infinite.
void spoil_keys(Problem& problem, int first, int end) {
  const int row = problem.key_heads * problem.head_size;
  for (Sequence& sequence : problem.sequences) {
    for (int i = first * row; i < end * row; ++i) sequence.k[i] = sequence.v[i] = i % 3 == 0 ? INFINITY : NAN;
  }
}

TEST_CASE("equal scores of any size give exactly the value") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [dtype, scale] = GENERATE(table<DType, float>({{f16, 0}, {bf16, 0}, {bf16, 1}, {f16, 3e20F}}));
  Floats magnitudes{70, 1000, 3000, 4800, 8704, 60000};
  if (dtype == bf16) magnitudes.insert(magnitudes.end(), {1e10F, 2.2e18F});
  Problem problem(std::vector(2 * magnitudes.size(), std::pair(1, 70)));
  problem.dtype = dtype;
  problem.scale = scale;
  for (int batch = 0; batch < problem.batch(); ++batch) {
    Sequence& sequence = problem.sequences[batch];
    std::ranges::fill(sequence.q, magnitudes[batch / 2]);
    std::ranges::fill(sequence.k, batch % 2 == 0 ? sequence.q[0] : -sequence.q[0]);
    std::ranges::fill(sequence.v, 3);
  }
  CAPTURE(device.name(), dtype, scale);
  const Floats threes(problem.batch() * 64, 3);
  CHECK(run_batched(device, problem, small_tiles).out == threes);
  for (const bool splits : {false, true}) CHECK(run_decode(device, problem, splits).out == threes);
}

TEST_CASE("large scores keep their order and their ties, from tile to tile and from split to split") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const float scale = GENERATE(0.125F, 2.0F);
  // Scores are exact: a base times 1, 1/2 or 2^-30, plus a few of the base's last places.
  const std::vector<int> exponents{10, 20, 24, 26, 27, 30, 31, 60, 120};
  Problem problem(std::vector(2 * exponents.size(), std::pair(1, 150)));
  problem.scale = scale;
  for (int batch = 0; batch < problem.batch(); ++batch) {
    Sequence& sequence = problem.sequences[batch];
    std::ranges::fill(sequence.q, 0);
    sequence.q[0] = std::ldexp(batch % 2 == 0 ? 1.0F : -1.0F, exponents[batch / 2]);
    sequence.q[1] = sequence.q[0] * 0x1p-21F;
    for (int key = 0; key < sequence.keys; ++key) {
      const bool is_near_top = key == 3 || key == 70 || key >= 140;
      const float rest = batch % 2 == 0 ? (key < 64 ? 0x1p-30F : 0.5F) : 2;
      sequence.k[key * 64] = is_near_top ? 1.25F : rest;
      sequence.k[key * 64 + 1] = static_cast<float>(is_near_top ? key % 2 : 0);
    }
  }
  CAPTURE(device.name(), scale);
  check_results(problem, run_batched(device, problem, small_tiles));
  for (const bool splits : {false, true}) check_results(problem, run_decode(device, problem, splits));
}

TEST_CASE("keys before every query's window may hold NaN") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [queries, causal] = GENERATE(table<int, bool>({{8, true}, {70, true}, {3, false}}));
  CAPTURE(device.name(), queries, causal);
  Problem problem({{queries, 200}, {queries, 200}});
  problem.causal = causal;
  problem.window = 40;
  spoil_keys(problem, 0, 200 - queries - 39);
  check_results(problem, run_batched(device, problem));
  check_results(problem, run_packed(device, problem, small_tiles));
}

TEST_CASE("keys that a mask rule hides from every query may hold NaN") {
  // Only rows past the last query and the last head would see the others.
  const kernels::AttentionRules rules{.mask = [](const ScorePosition& at) {
    return (at.key >= 21 && at.key < 90 && at.key != 40) || at.query >= at.queries || at.head >= 2;
  }};
  static const kernels::Attention attention("padded_keys", rules);
  static const kernels::PagedDecode decode("padded_keys_decode", rules);
  const auto problem_for = [](int queries) {
    Problem problem({{queries, 100}, {queries, 100}}, 64, 2, 1);
    const Sequence clean = problem.sequences[0];
    for (const auto& [first, end] : {std::pair(0, 21), {40, 41}, {90, 100}}) spoil_keys(problem, first, end);
    problem.sequences[0] = clean;
    problem.rule = [](double score, int, int, int, int key) {
      return key >= 21 && key < 90 && key != 40 ? score : -INFINITY;
    };
    return problem;
  };
  const Device device = Device::open(GENERATE(from_range(devices())));
  CAPTURE(device.name());
  Problem many = problem_for(70);
  const Problem one = problem_for(1);
  check_results(many, run_batched(device, many, {}, attention));
  check_results(many, run_packed(device, many, small_tiles, attention));
  many.causal = true;
  check_results(many, run_batched(device, many, small_tiles, attention));
  for (const bool splits : {false, true}) check_results(one, run_decode(device, one, splits, decode));
}

TEST_CASE("a NaN that a query sees under a mask rule reaches it") {
  static const kernels::Attention attention("odd_keys",
                                            {.mask = [](const ScorePosition& at) { return at.key % 2 == 1; }});
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem({{1, 8}});
  problem.sequences[0].v[2 * 64 + 4] = problem.sequences[0].v[3 * 64 + 5] = NAN;
  const Floats out = run_batched(device, problem, small_tiles, attention).out;
  for (int column = 0; column < 64; ++column) CHECK(std::isnan(out[column]) == (column == 5));
}

}  // namespace
}  // namespace tilejit::test
