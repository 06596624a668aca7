#include <cmath>
#include <random>

#include "kernels/launches.hpp"
#include "support/graph.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using kernels::PagedAttention;
using kernels::PlanAttention;
using Lengths = std::vector<std::pair<int, int>>;

Problem causal_batch(const Lengths& lengths, int head_size = 64, int heads = 4, int key_heads = 2) {
  Problem problem(lengths, head_size, heads, key_heads);
  problem.causal = true;
  return problem;
}

Array plan_for(const kernels::PagedAttentionArguments& call, const kernels::PagedAttentionOptions& options) {
  kernels::PlanAttentionArguments arguments{call.q, call.k, call.v, call.block_table, call.lengths, call.query_starts};
  Array plan = call.q.device().empty(PlanAttention::output_shape(arguments, options), i32);
  arguments.plan = plan;
  PlanAttention()(arguments, options);
  return plan;
}

TEST_CASE("one paged call serves decode, speculation, prefill and idle slots") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int blocks = GENERATE(1, 7, 0);
  CAPTURE(device.name(), blocks);
  const Problem problem = causal_batch({{1, 900}, {0, 50}, {4, 300}, {70, 70}, {1, 0}, {9, 1100}, {1, 1}, {3, 2}});
  check_results(problem, run_paged(device, problem, 16, {.blocks = blocks}));
}

TEST_CASE("paged attention takes any page size") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int page_size = GENERATE(1, 4, 12, 24, 256);
  CAPTURE(device.name(), page_size);
  Problem problem = causal_batch({{1, 333}, {40, 290}}, 64, 2, 1);
  problem.window = 150;
  problem.poison_unseen();
  check_results(problem, run_paged(device, problem, page_size, {.blocks = 3}));
}

TEST_CASE("paged attention takes pages that have the heads first") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Problem problem = causal_batch({{1, 70}, {20, 50}});
  const PagedCache cache(device, problem, 16, 5);
  kernels::PagedAttentionArguments arguments = cache.paged_arguments();
  std::vector<Array> moved;
  for (TensorView* pages : {&arguments.k, &arguments.v}) {
    const Array all = device.empty({10, 2, 16, 64}, bf16);
    const TensorView heads_first = all.view(pages->shape(), {2 * 16 * 64, 64, 16 * 64, 1});
    Jit("heads_first", [] {
      const lang::Tensor from("from", {10, 16, 2, 64}, bf16), to("to", {10, 16, 2, 64}, bf16);
      for (auto page : lang::Kernel(10))
        lang::copy(from(page, lang::all, lang::all, lang::all), to(page, lang::all, lang::all, lang::all));
    })()(*pages, heads_first);
    *pages = heads_first;
    moved.push_back(all);
  }
  PagedAttention()(arguments, {.tuning = {.blocks = 4}});
  check_results(problem, cache.results());
}

TEST_CASE("MLA reads its values from the keys") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [heads, queries] = GENERATE(table<int, int>({{16, 1}, {72, 1}, {40, 2}}));
  CAPTURE(device.name(), heads);
  Problem problem = causal_batch({{1, 3}, {queries, 400}}, 576, heads, 1);
  problem.take_values_from_keys(512);
  problem.scale = 0.03F;
  const PagedCache cache(device, problem, 64, 7);
  const auto options = paged_options(problem, {.blocks = 4});
  CHECK_THAT(PagedAttention().function(cache.paged_arguments(), options).source("sm_90a"), !contains("v_tile"));
  PagedAttention()(cache.paged_arguments(), options);
  check_results(problem, cache.results());
}

TEST_CASE("MLA's roles take any page size, a window, sinks and every kind of sequence") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int page_size = GENERATE(1, 16, 128);
  CAPTURE(device.name(), page_size);
  Problem problem = causal_batch({{1, 330}, {0, 9}, {1, 0}, {3, 70}}, 544, 64, 1);
  problem.take_values_from_keys(504);
  problem.scale = 0.03F;
  problem.window = 300;
  problem.sinks = Floats(64, 1.5F);
  problem.poison_unseen();
  const PagedCache cache(device, problem, page_size, 340 / page_size + 1);
  const auto options = paged_options(problem, {.blocks = 2});
  if (device.traits().capability == 90)
    CHECK_THAT(PagedAttention().function(cache.paged_arguments(), options).source("sm_90a"), contains("role mixer"));
  PagedAttention()(cache.paged_arguments(), options);
  check_results(problem, cache.results());
}

TEST_CASE("paged attention plans random batches of hundreds of sequences") {
  const Device device = Device::open("interpreter");
  std::minstd_rand engine(GENERATE(1, 2, 3));
  Lengths lengths;
  for (int sequence = 0; sequence < 300; ++sequence) {
    const int queries = engine() % 40 == 0 ? 30 : static_cast<int>(engine() % 3);
    lengths.emplace_back(queries, queries + engine() % (engine() % 50 == 0 ? 600 : 20));
  }
  const Problem problem = causal_batch(lengths, 8, 1, 1);
  check_results(problem,
                run_paged(device, problem, 64, {.tile_keys = 16, .blocks = 1 + static_cast<int>(engine() % 400)}));
}

TEST_CASE("lanes that plan for themselves cover random and nearly equal batches") {
  const Device device = Device::open(GENERATE("interpreter", "sim:sm_90a"));
  const auto [batch, least, spread] =
      GENERATE(table<int, int, int>({{3, 400, 9}, {23, 90, 9}, {5, 0, 700}, {40, 0, 99}}));
  const int blocks = GENERATE(2, 13, 64);
  CAPTURE(device.name(), batch, blocks);
  std::minstd_rand engine(batch);
  Lengths lengths;
  while (std::ssize(lengths) < batch) lengths.emplace_back(1, least + engine() % spread);
  const Problem problem = causal_batch(lengths, 8, 1, 1);
  check_results(problem, run_paged(device, problem, 64, {.tile_keys = 16, .blocks = blocks}));
}

TEST_CASE("a tree mask hides other branches of a speculation") {
  // Query i's parent is i / 2, counting from 1.
  static const PagedAttention tree("tree", {.mask = [](const kernels::ScorePosition& at) {
                                     const auto node = at.query + 1, other = at.key - (at.keys - at.queries) + 1;
                                     return other < 1 || other == node || other == node / 2 || other == node / 4 ||
                                            other == node / 8;
                                   }});
  const Device device = Device::open(GENERATE(from_range(devices())));
  Problem problem = causal_batch({{3, 200}, {15, 140}});
  problem.rule = [&](double score, int batch, int /*head*/, int query, int key) {
    const int other = key - (problem.sequences[batch].keys - problem.sequences[batch].queries) + 1;
    int node = query + 1;
    while (node > other && node > 0) node /= 2;
    return other < 1 || node == other ? score : -INFINITY;
  };
  check_results(problem, run_paged(device, problem, 16, {.blocks = 6}, tree));
}

TEST_CASE("a plan serves other lengths and another window") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int queries = GENERATE(1, 20);
  const Problem planned = causal_batch({{1, 1200}, {queries, 1100}, {1, 5}});
  const PagedCache cache(device, planned, 16, 80);
  kernels::PagedAttentionArguments arguments = cache.paged_arguments();
  const Array plan = plan_for(arguments, paged_options(planned, {.blocks = 12}));
  arguments.plan = plan;
  Problem other = causal_batch({{1, 30}, {queries, 700}, {1, 600}});
  other.window = 300;
  for (const Problem& problem : {planned, other}) {
    cache.load(problem);
    PagedAttention()(arguments, paged_options(problem, {.blocks = 12}));
    check_results(problem, cache.results());
  }
}

TEST_CASE("a lone long sequence is split over all blocks") {
  const Device device = Device::open("interpreter");
  const Problem problem = causal_batch({{1, 2048}});
  const PagedCache cache(device, problem, 16, 128);
  const std::vector<int> plan =
      plan_for(cache.paged_arguments(), paged_options(problem, {.tile_keys = 16, .blocks = 16})).download<int>();
  constexpr int counts_row = 3, columns = 8;
  CHECK(plan[counts_row * columns] == 16 / problem.key_heads);
}

TEST_CASE("a plan for other starts, or one that was never made, spoils the call") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const PagedCache cache(device, causal_batch({{2, 20}, {0, 9}, {3, 30}}), 16, 2);
  kernels::PagedAttentionArguments arguments = cache.paged_arguments();
  const kernels::PagedAttentionOptions options{.tuning = {.blocks = 4}};
  const Array plan = plan_for(arguments, options);
  arguments.plan = plan;
  const bool is_made = GENERATE(false, true);
  is_made ? cache.load(causal_batch({{2, 20}, {1, 9}, {2, 30}})) : plan.assign(std::vector<int>(plan.size(), 1 << 30));
  if (device.is_gpu()) {
    PagedAttention()(arguments, options);
    CHECK(std::ranges::all_of(cache.results().out, [](float value) { return std::isnan(value); }));
  } else {
    CHECK_THROWS_WITH(PagedAttention()(arguments, options),
                      contains(is_made ? "plan was made for other query_starts" : "plan was made for other shapes"));
  }
}

TEST_CASE("with batch_invariant, a sequence has the same bits in any batch") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto first_rows = [&](const Lengths& lengths) {
    const Problem problem = causal_batch(lengths, 64, 2, 1);
    const PagedCache cache(device, problem, 64, 40);
    PagedAttention()(cache.paged_arguments(), {.batch_invariant = true, .tuning = {.blocks = 6}});
    check_results(problem, cache.results());
    Floats out = cache.results().out;
    out.resize((2 + 20) * 2 * 64);
    return out;
  };
  CHECK(first_rows({{2, 2300}, {20, 1100}}) == first_rows({{2, 2300}, {20, 1100}, {1, 1500}, {70, 70}}));
}

TEST_CASE("paged attention's workspace doesn't grow with the lengths") {
  const auto bytes = [](int batch, int table_width) {
    const auto view = [](const Dims& shape, DType dtype = bf16) {
      return Device::open("interpreter").empty(shape, dtype);
    };
    const Array q = view({batch, 8, 64}), out = view(q.shape()), pages = view({1, 4096, 1, 64});
    const Array table = view({batch, table_width}, i32), lengths = view({batch}, i32), starts = view({batch + 1}, i32);
    return PagedAttention().prepare({q, pages, pages, table, lengths, out, {}, starts}).workspace_bytes();
  };
  CHECK(bytes(8, 1) == bytes(8, 1000));
  CHECK(bytes(1008, 1) - bytes(8, 1) < 1000 * 128);
}

TEST_CASE("one captured paged call serves any batch", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const Device device = Device::open("cuda:0");
  const auto of_lengths = [](const Lengths& lengths) { return causal_batch(lengths, 128, 8, 2); };
  const PagedCache cache(device, of_lengths({{100, 100}, {0, 0}, {0, 0}}), 16, 256);
  const Graph graph(device, [&](Stream stream) { PagedAttention()(cache.paged_arguments(), {}, stream); });
  for (const Lengths& lengths : {Lengths{{1, 4000}, {98, 300}, {1, 1}}, Lengths{{0, 0}, {4, 2000}, {96, 4096}}}) {
    cache.load(of_lengths(lengths));
    graph.replay();
    check_results(of_lengths(lengths), cache.results());
  }
}

}  // namespace
}  // namespace tilejit::test
