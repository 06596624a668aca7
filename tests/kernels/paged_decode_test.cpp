#include "kernels/launches.hpp"
#include "support/graph.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;

void check_decode(Device device, const Problem& problem, int page_size, int table_width,
                  const kernels::PagedDecodeTuning& tuning = {}) {
  const PagedCache cache(device, problem, page_size, table_width);
  kernels::PagedDecode()(cache.arguments(), {.scale = problem.scale, .tuning = tuning});
  check_results(problem, cache.results());
}

TEST_CASE("decode takes every head size, with pages smaller and larger than a tile") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [size, page_size, dtype] =
      GENERATE(table<int, int, DType>({{64, 24, bf16}, {96, 256, f16}, {128, 16, bf16}, {256, 64, f16}}));
  CAPTURE(device.name(), size);
  Problem problem({{1, 150}}, size, 3, 1);
  problem.dtype = dtype;
  check_decode(device, problem, page_size, lang::ceildiv(200, page_size), {.blocks = GENERATE(0, 132)});
}

TEST_CASE("decode ignores NaN past each length, however the keys are split") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int blocks = GENERATE(1, 24), tile_keys = GENERATE(32, 64);
  CAPTURE(device.name(), blocks, tile_keys);
  Problem problem({{1, 128}, {1, 0}, {1, 1}, {1, 73}}, 64, 4, 2);
  problem.scale = 0.2F;
  check_decode(device, problem, 8, 16, {.tile_keys = tile_keys, .blocks = blocks});
}

TEST_CASE("decode merges many splits") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  check_decode(device, Problem({{1, 290}}), 16, 20, {.tile_keys = 16});
}

TEST_CASE("decode takes groups of any size") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int group = GENERATE(1, 9, 20, 32, 33);
  CAPTURE(device.name(), group);
  check_decode(device, Problem({{1, 200}}, 64, group, 1), 64, 4, {.tile_keys = 64, .blocks = 2});
}

TEST_CASE("decode splits only where the table is wide for the batch") {
  const auto is_split = [](int batch, int keys, int blocks) {
    const Device device = Device::open("interpreter");
    const Array q = device.empty({batch, 8, 128}, bf16), pages = device.empty({1, 64, 8, 128}, bf16);
    const Array table = device.empty({batch, keys / 64}, i32), lengths = device.empty({batch}, i32);
    const Array out = device.empty({batch, 8, 128}, bf16);
    return kernels::PagedDecode()
               .function({q, pages, pages, table, lengths, out}, {.tuning = {.blocks = blocks}})
               .workspace_bytes(std::vector<Argument>{q, pages, pages, table, lengths, out}) > 65536;
  };
  CHECK(!is_split(1, 512, 0));
  CHECK(is_split(1, 512, 132));
  CHECK(is_split(1, 2048, 0));
  CHECK(!is_split(64, 1024, 0));
  CHECK(is_split(64, 2048, 0));
}

TEST_CASE("decode takes more heads in a group than a tile has rows") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  check_decode(device, Problem({{1, 20}}, 64, 2 * 71, 2), 16, 2, {.tile_keys = 16, .blocks = GENERATE(1, 8)});
}

TEST_CASE("decode takes an empty table and an empty batch, and needs no log-sum-exp") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Problem problem = GENERATE(Problem({{1, 0}}), Problem(std::vector<std::pair<int, int>>()));
  const PagedCache cache(device, problem, 16, 0);
  kernels::PagedDecodeArguments arguments = cache.arguments();
  arguments.log_sum_exp.reset();
  kernels::PagedDecode()(arguments, {.tuning = {.tile_keys = 16}});
  check_results(problem, {cache.results().out});
}

TEST_CASE("one captured decode serves changing lengths", "[gpu]") {
  if (!has_gpu()) SKIP_TEST("needs a GPU");
  const Device device = Device::open("cuda:0");
  const auto of_lengths = [](int first, int second) { return Problem({{1, first}, {1, second}}, 128, 8, 2); };
  const PagedCache cache(device, of_lengths(5, 5), 16, 128);
  const Graph graph(device, [&](Stream stream) { kernels::PagedDecode()(cache.arguments(), {}, stream); });
  for (const Problem& problem : {of_lengths(1, 700), of_lengths(2048, 0), of_lengths(129, 17)}) {
    cache.load(problem);
    graph.replay();
    check_results(problem, cache.results());
  }
}

}  // namespace
}  // namespace tilejit::test
