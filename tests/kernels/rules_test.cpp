// Operations with the user's own lambdas.
#include <cmath>

#include "kernels/example_rules.hpp"
#include "kernels/launches.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using kernels::ScorePosition;
using lang::Expr;

TEST_CASE("a score rule caps the scaled score before the mask") {
  static const kernels::Attention attention("capped", soft_cap);
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem({{40, 50}});
  problem.causal = true;
  problem.rule = [](double score, int, int, int, int) { return 1.5 * std::tanh(score / 1.5); };
  check_results(problem, run_batched(device, problem, small_tiles, attention, {1.5F}));
}

TEST_CASE("a score rule reads a tensor and its position, packed and paged too") {
  static const kernels::Attention attention("alibi", alibi);
  static const kernels::PagedDecode decode("alibi_decode", alibi);
  const Device device = Device::open(GENERATE(from_range(devices())));
  const bool paged = GENERATE(false, true);
  CAPTURE(device.name(), paged);
  const Floats slopes{0.5F, 0.25F, 0.125F, 0};
  const Array on_device = device.upload(slopes, {4}, f32);
  Problem problem({{paged ? 1 : 9, 40}, {paged ? 1 : 5, 3}}, 64, 4, 2);
  problem.rule = [&](double score, int batch, int head, int query, int key) {
    const Sequence& sequence = problem.sequences[batch];
    return score - slopes[head] * std::abs(query + sequence.keys - sequence.queries - key);
  };
  if (!paged) return check_results(problem, run_packed(device, problem, small_tiles, attention, {on_device}));
  const PagedCache cache(device, problem, 16, 3);
  kernels::PagedDecodeArguments arguments = cache.arguments();
  arguments.extra = {on_device};
  decode(arguments, {.tuning = {.tile_keys = 32}});
  check_results(problem, cache.results());
}

TEST_CASE("a mask reads each position's document") {
  static const kernels::Attention attention("documents", documents);
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int length = 70;
  std::vector<int> ids;
  for (int i = 0; i < 2 * length; ++i) ids.push_back(i / 37);
  Problem problem({{length, length}, {length, length}});
  problem.rule = [&](double score, int batch, int, int query, int key) {
    return ids[batch * length + query] == ids[batch * length + key] ? score : -INFINITY;
  };
  const Array on_device = device.upload(ids, {2, length}, i32);
  check_results(problem, run_batched(device, problem, small_tiles, attention, {on_device}));
  CHECK_THROWS_WITH(run_batched(device, Problem({{3, 3}, {3, 3}}), small_tiles, attention, {on_device}),
                    contains("documents") && contains("keys"));
}

TEST_CASE("a rule's position is the query's place among the keys") {
  static const kernels::Attention attention("later_documents", documents);
  static const kernels::PagedDecode decode("last_40",
                                           {.mask = [](const ScorePosition& at) { return at.position - at.key < 40; }});
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem chunk({{2, 8}});
  chunk.rule = [](double score, int, int, int, int key) { return key >= 4 ? score : -INFINITY; };
  const Array ids = device.upload(std::vector{0, 0, 0, 0, 1, 1, 1, 1}, {1, 8}, i32);
  check_results(chunk, run_batched(device, chunk, small_tiles, attention, {ids}));

  Problem step({{1, 100}, {1, 30}});
  step.window = 40;
  const PagedCache cache(device, step, 16, 7);
  decode(cache.arguments());
  check_results(step, cache.results());
}

TEST_CASE("a score rule may hide whole tiles with a huge finite number") {
  static const kernels::Attention attention("huge_bias", {.score = [](const Expr& score, const ScorePosition& at) {
                                              return score + lang::select(at.key / 32 == 1, 0.0F, -1e30F);
                                            }});
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem({{2, 96}});
  problem.rule = [](double score, int, int, int, int key) { return key / 32 == 1 ? score : -INFINITY; };
  check_results(problem, run_batched(device, problem, small_tiles, attention));
}

TEST_CASE("two rules never share a cache entry") {
  const Device device = Device::open("interpreter");
  const Array x = device.empty({1, 1, 1, 64}, f16);
  // The same lambda, with another capture.
  const auto times = [&](const std::string& name, float factor) {
    const auto score = [factor](const Expr& value, const ScorePosition&) { return value * factor; };
    return kernels::Attention(name, {.score = score}).function({x, x, x, x}, {.tuning = {.tile_keys = 16}});
  };
  const Stats before = stats();
  const Function twice = times("twice", 2), thrice = times("thrice", 3);
  twice.compile("sm_80");
  thrice.compile("sm_80");
  CHECK(stats().compiles == before.compiles + 2);
  CHECK(stats().disk_hits == before.disk_hits);
  CHECK_THROWS_WITH(times("twice", 4), contains("already registered as 'twice'"));
}

TEST_CASE("an operation is registered under its name") {
  const kernels::Attention plain, again, named("named", soft_cap);
  const kernels::PagedDecode decode;
  CHECK(find_kernel("named").parameter_names() == find_kernel("attention").parameter_names());
  CHECK(find_kernel("paged_decode").parameter_names().front() == "dtype");
  CHECK_THROWS_WITH(kernels::Attention("empty", kernels::MakeAttentionRules()), contains("make_rules is empty"));
}

}  // namespace
}  // namespace tilejit::test
