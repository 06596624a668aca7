// What kernels::Gemm refuses, which tunings it chooses, and what those compile to.
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "gemm/host/candidates.hpp"
#include "gemm/host/cost_model.hpp"
#include "gemm/host/tiling.hpp"
#include "runtime/launch/specialization.hpp"
#include "support/fake_cuda.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using namespace kernels;

Array array_of(const Dims& shape, DType dtype = bf16) { return Device::open("interpreter").empty(shape, dtype); }

/// Only its dtype and shape are looked at.
TensorView shaped(const Dims& shape, DType dtype = bf16) {
  return {nullptr, dtype, shape, Device::open("interpreter")};
}

GemmArguments nt(int m, int n, int k, DType dtype = bf16) {
  return {shaped({m, k}, dtype), shaped({n, k}, dtype), shaped({m, n})};
}

GemmProblem nt_problem(int m, int n, int k, bool dynamic_m = false) {
  return problem_of("gemm", nt(m, n, k), {.transpose_b = true, .dynamic_m = dynamic_m}, {});
}

TEST_CASE("an epilogue's tensors are checked against the product's extents") {
  static const Gemm weighted("weighted_gemm", [](const GemmExtents& extents) {
    const lang::Tensor weights("weights", {extents.m}, f32);
    return [=](const lang::Expr& value, const GemmPosition& at) { return value * weights(at.row); };
  });
  const GemmOptions options = GENERATE(GemmOptions{}, GemmOptions{.dynamic_m = true}, GemmOptions{.background = true});
  const Array x = array_of({8, 8}), out = array_of({8, 8}), seven = array_of({7}, f32);
  CHECK_THROWS_WITH(weighted({.a = x, .b = x, .out = out, .extra = {seven}}, options),
                    contains("argument weights has shape [7], but must have [8]"));
}

TEST_CASE("gemm names a bad argument") {
  const Gemm gemm;
  const Array x = array_of({8, 8}), out = array_of({8, 8}), stack = array_of({2, 8, 8}), row = array_of({8}),
              scale = array_of({1}, f32);
  const Array wide = array_of({8, 8}, f32), bytes = array_of({8, 8}, i8), ints = array_of({8, 8}, i32);
  CHECK_THROWS_WITH(gemm({ints, ints, out}),
                    "gemm: the dtype of a is i32, but it must be f16, bf16, f32, e4m3, e5m2 or i8.");
  CHECK_THROWS_WITH(gemm({wide, wide, out}), contains("the dtype of a is f32") && contains("tf32"));
  CHECK_THROWS_WITH(gemm({x, bytes, out}), contains("the dtype of b is i8"));
  CHECK_THROWS_WITH(gemm({x, x, ints}), contains("the dtype of out is i32"));
  CHECK_THROWS_WITH(gemm({bytes, bytes, ints}, {.activation = GemmActivation::gelu}), contains("the dtype of out"));
  CHECK_THROWS_WITH(gemm({bytes, bytes, ints, row}), contains("the dtype of bias is bf16"));
  CHECK_THROWS_WITH(gemm({row, x, out}), contains("argument out has shape [8, 8], but must have [8]"));
  CHECK_THROWS_WITH(gemm({stack, x, out}), contains("argument out has shape [8, 8], but must have [2, 8, 8]"));
  CHECK_THROWS_WITH(gemm({stack, x, stack}, {.transpose_a = true}), contains("the rank of b is 2"));
  CHECK_THROWS_WITH(gemm({stack, array_of({3, 8, 16}).transposed(), stack}, {.match_strides = true}),
                    contains("argument b has shape [3, 16, 8]"));
  CHECK_THROWS_WITH(gemm({x, array_of({9, 8}), out}), contains("argument b"));
  CHECK_THROWS_WITH(gemm({stack, array_of({3, 8, 8}), array_of({2, 8, 8})}), contains("argument b"));
  CHECK_THROWS_WITH(gemm({x, x, array_of({9, 8})}, {.dynamic_m = true}), contains("argument out"));
  CHECK_THROWS_WITH(gemm({x, x, out, array_of({9})}), contains("argument bias"));
  CHECK_THROWS_WITH(gemm({.a = x, .b = x, .out = out, .residual = wide}), contains("argument residual"));
  CHECK_THROWS_WITH(gemm({.a = x, .b = x, .out = out, .up = wide}), contains("argument up"));
  CHECK_THROWS_WITH(gemm({.a = x, .b = x, .out = out, .bias = row, .up = x}),
                    "gemm: up_bias is missing, but it is needed with both up and bias.");
  CHECK_THROWS_WITH(gemm({.a = x, .b = x, .out = out, .group_sizes = row}), contains("the rank of b is 2"));
  CHECK_THROWS_WITH(gemm({.a = x, .b = stack, .out = out, .group_sizes = array_of({3}, i32)}),
                    contains("argument group_sizes"));
  CHECK_THROWS_WITH(gemm({.a = x, .b = x, .out = out, .extra = {1}}), contains("arguments"));
  CHECK_THROWS_WITH(gemm.function(nt((1 << 30) + 1, 8, 8), {.dynamic_m = true}), contains("M is 1073741825"));
  const char* const in_place = "gemm: argument out is written and overlaps a; pass separate memory.";
  CHECK_THROWS_WITH(gemm({x, out, x}), in_place);
  CHECK_THROWS_WITH(gemm.function({x, x, out})(x, out, x), in_place);  // as C and Python launch it
  CHECK_THROWS_WITH(gemm({x, x, out, out.view({8}, {1}, 56)}), contains("out is written and overlaps bias"));
  const GemmArguments scaled{.a = x, .b = x, .out = out, .a_scale = scale, .b_scale = scale};
  CHECK_THROWS_WITH(gemm(scaled), "gemm: a_scale is given, but it is only used with the option scaling.");
  CHECK_THROWS_WITH(gemm(scaled, {.scaling = GemmScaling::row}), contains("argument a_scale"));
  CHECK_THROWS_WITH(gemm(scaled, {.scaling = GemmScaling::block}), contains("block scales"));
  CHECK_THROWS_WITH(Gemm("no_epilogue", MakeGemmEpilogue{}), contains("make_epilogue is empty"));
}

TEST_CASE("gemm names a bad option") {
  const Array x = array_of({8, 8}), out = array_of({8, 8});
  const auto with = [&](const GemmTuning& tuning) { Gemm()({x, x, out}, {.tuning = tuning}); };
  CHECK_THROWS_WITH(Gemm()({x, x, out}, {.activation = GemmActivation{7}}), contains("activation is 7"));
  CHECK_THROWS_WITH(with({.tile_m = 100}), "gemm: tile_m is 100, but it must be a multiple of 8 from 0 to 256.");
  CHECK_THROWS_WITH(with({.tile_m = 40, .tile_n = 80}),
                    "gemm: tile_n is 80, but it must be a multiple of 64 unless tile_m is one.");
  CHECK_THROWS_WITH(with({.tile_n = 24}), contains("tile_n is 24"));
  CHECK_THROWS_WITH(with({.tile_m = 256, .tile_n = 256}), contains("tile_n is 256") && contains("registers"));
  CHECK_THROWS_WITH(with({.tile_k = 8}), contains("tile_k is 8"));
  CHECK_THROWS_WITH(with({.stages = -1}), contains("stages is -1"));
  CHECK_THROWS_WITH(with({.splits = 65}), contains("splits is 65"));
  CHECK_THROWS_WITH(with({.cluster_m = 2, .cluster_n = 2}), contains("cluster_n is 2"));
  CHECK_THROWS_WITH(with({.teams = 3}), contains("teams is 3"));
}

TEST_CASE("the cost model keeps the workspace within its limit") {
  std::minstd_rand random(1);
  const auto size = [&](int bits) {
    const auto drawn = random() >> 4;  // apart, since builds differ in the order of an expression's calls
    return 1 + static_cast<int>(drawn % (1U << (4 + random() % (bits - 3))));
  };
  for (int trial = 0; trial < 150; ++trial) {
    const int m = size(14), n = size(16), k = size(16);
    const GemmProblem problem = nt_problem(m, n, k, trial % 3 == 0);
    const GemmTiling tiling{ranked_tunings("gemm", problem, {}, {}).front(), problem, {}};
    CAPTURE(m, n, k, problem.dynamic_m, tiling.tile_m, tiling.tile_n, tiling.splits);
    const std::int64_t workspace =
        tiling.splits == 1 ? 0 : std::int64_t{4} * tiling.splits * m * tiling.partial_columns();
    CHECK(workspace <= std::max<std::int64_t>(std::int64_t{8} * m * n, 32 << 20));
  }
}

// One SM takes in such rows more slowly. On half of an H100's SMs, the first two products take a third longer.
TEST_CASE("the cost model spreads skinny products over the SMs where rows straddle lines of L2") {
  for (const GemmProblem& problem :
       {nt_problem(2382, 408, 8024), nt_problem(82, 3952, 10856), nt_problem(28, 3488, 13432)}) {
    const GemmTiling tiling{ranked_tunings("gemm", problem, {}, {}).front(), problem, {}};
    CAPTURE(problem.m, tiling.tile_m, tiling.tile_n, tiling.splits);
    CHECK(tiling.share_of_sms() / std::ceil(tiling.share_of_sms()) > 0.8);
  }
}

TEST_CASE("the cost model gives the operand that is transposed the shorter side of a tile") {
  for (const bool turns_a : {false, true}) {
    const GemmProblem problem = problem_of("gemm", nt(4096, 4096, 4096, f32),
                                           {.transpose_a = turns_a, .transpose_b = turns_a, .tf32 = true}, {});
    const GemmTuning tuning = ranked_tunings("gemm", problem, {}, {}).front();
    CHECK((turns_a ? tuning.tile_m < tuning.tile_n : tuning.tile_n < tuning.tile_m));
  }
}

TEST_CASE("b streams through L2 only where few tiles read it, and it would push a out") {
  const auto streams_b = [](int m, int n, int k, const GpuTraits& gpu = {}) {
    const GemmProblem problem = nt_problem(m, n, k);
    return GemmTiling{{128, 192, 64, 4, 1, 1, 1, 1}, problem, gpu}.streams_b();
  };
  CHECK(streams_b(512, 4096, 1024));  // in one wave
  CHECK(streams_b(512, 16384, 8192));
  CHECK_FALSE(streams_b(512, 16384, 512));
  CHECK(streams_b(512, 16384, 512, {.sm_count = 16}));  // in a slice of the GPU
  CHECK_FALSE(streams_b(512, 16384, 2048, {.capability = 100, .sm_count = 148}));
  CHECK_FALSE(streams_b(4096, 16384, 8192));
}

TEST_CASE("the cost model fits tiles to the GPU") {
  const auto waves = [](const GemmProblem& problem, const GpuTraits& gpu) {
    const GemmTiling tiling{ranked_tunings("gemm", problem, gpu, {}).front(), problem, gpu};
    CHECK(tiling.stages * tiling.stage_bytes() <= gpu.shared_bytes);
    CHECK(tiling.stages >= 2);
    const int tiles = lang::ceildiv(problem.m, tiling.tile_m) * tiling.column_tiles() * tiling.splits;
    const double count = static_cast<double>(tiles) / gpu.sm_count;
    return tiling.is_stream_k() ? std::ceil(count) : count;  // it shares the last wave out
  };
  for (const GpuTraits gpu :
       {GpuTraits{}, GpuTraits{90, 114}, GpuTraits{80, 108, 163 << 10}, GpuTraits{89, 58, 99 << 10}}) {
    for (const int m : {1500, 3000, 5000}) {
      CAPTURE(gpu.sm_count, m);
      const double count = waves(nt_problem(m, 3080, 4096), gpu);
      CHECK(count / std::ceil(count) > 0.8);
    }
  }
}

TEST_CASE("the cost model leaves no warpgroup to promote alone where the GPU is full") {
  for (const int m : {1500, 2500, 8192}) {
    for (const int k : {768, 1280, 4096}) {
      const GemmProblem problem = problem_of("gemm", nt(m, 13824, k, e4m3), {.transpose_b = true}, {});
      const GemmTiling tiling{ranked_tunings("gemm", problem, {}, {}).front(), problem, {}};
      CAPTURE(m, k);
      CHECK(tiling.threads() > GemmTiling::warpgroup_threads);
    }
  }
}

TEST_CASE("over a long K, the cost model prefers one wave of large tiles to two of small ones") {
  for (const GemmProblem& problem : {nt_problem(392, 11008, 11008), nt_problem(1000, 4096, 4096, true)}) {
    const GemmTiling tiling{ranked_tunings("gemm", problem, {}, {}).front(), problem, {}};
    CAPTURE(problem.m, tiling.tile_m, tiling.tile_n);
    CHECK(tiling.share_of_sms() <= 1);
  }
}

TEST_CASE("over many waves, the cost model takes no tile so small that L2 holds it back") {
  // On an H100, tiles of 200x64 and 136x128 take 1.2 to 1.3 times as long as the best on these.
  for (const GemmProblem& problem :
       {nt_problem(1800, 6400, 1600), nt_problem(3101, 11008, 2048), nt_problem(4421, 3072, 2048)}) {
    const GemmTuning chosen = ranked_tunings("gemm", problem, {}, {}).front();
    CAPTURE(problem.m, chosen.tile_m, chosen.tile_n);
    CHECK((chosen.tile_m * chosen.tile_n >= 128 * 160 || chosen.cluster_m * chosen.cluster_n > 1));
  }
}

TEST_CASE("the cost model counts what stream-K reads again where its shares don't divide a tile") {
  const auto cost_of_rereading = [](int m, int n) {
    const GemmProblem problem = nt_problem(m, n, 16384);
    const GemmTuning given{.tile_m = 96, .tile_n = 128, .schedule = GemmSchedule::stream_k};
    const GemmTiling tiling{ranked_tunings("gemm", problem, {}, given).front(), problem, {}};
    return predicted_microseconds(tiling, {}) / predicted_microseconds(tiling, {.staggered_share = 0});
  };
  CHECK(cost_of_rereading(8 * 96, 6 * 128) > 1);
  CHECK(cost_of_rereading(11 * 96, 6 * 128) == 1);  // two of the 132 SMs for each tile
}

TEST_CASE("a tile that overhangs is loaded in pieces, few of whose rows are outside") {
  CHECK(GemmSide{4096, false, 128, 8, 1024}.pieces() == std::vector{128});
  CHECK(GemmSide{5000, false, 128, 8, 1024}.pieces() == std::vector{8, 120});
  CHECK(GemmSide{1000, false, 128, 8, 1024}.pieces() == std::vector{128});
  CHECK(GemmSide{1000, false, 128, 8, 8192}.pieces() == std::vector{104, 24});
  CHECK(GemmSide{20, false, 64, 8, 1024}.pieces() == std::vector{24, 16, 16, 8});
  CHECK(GemmSide{1, false, 64, 8, 1024}.rows_outside() == 63);
  for (const bool is_dynamic : {false, true}) {
    for (int extent = 32; extent < 600; ++extent) {
      const GemmSide side{extent, is_dynamic, 176, 16, 1024};
      const std::vector<int> pieces = side.pieces();
      REQUIRE(std::reduce(pieces.begin(), pieces.end()) == side.tile);
      REQUIRE(side.rows_outside() < 32);
    }
  }
}

TEST_CASE("a dynamic M has 28 buckets, the same by name") {
  const Gemm gemm;
  std::set<int> buckets;
  for (int m = 0; m < 100'000; m += 37) {
    const int bucket = nt_problem(m, 8, 8, true).m;
    REQUIRE(bucket >= std::min(m, largest_m_bucket));
    if (!buckets.insert(bucket).second) continue;
    const std::vector<NamedParameter> named{{"M", m}, {"N", 8}, {"K", 8}, {"dynamic_m", true}};
    CHECK_THAT(detail::Specialization::of(find_kernel("gemm").specialize(named)).label(),
               contains(" M=" + std::to_string(bucket) + ","));
  }
  CHECK(buckets.size() == 28);
}

TEST_CASE("the most groups fit the smallest shared memory") {
  GemmArguments grouped{shaped({999, 64}), shaped({4096, 64, 64}), shaped({999, 64})};
  grouped.group_sizes = shaped({4096}, i32);
  CHECK_NOTHROW(Gemm().function(grouped, {.tuning = {.tile_m = 64, .tile_n = 64}}).source("sm_86"));
}

TEST_CASE("a tuned gemm launches the winner") {
  FakeDriver driver;
  const FakeNvrtc nvrtc;
  // Any launch but the default one is the faster.
  unsigned usual_bytes = 0, last_bytes = 0;
  driver.on_launch = [&](const FakeLaunch& launch, void** /*parameters*/) {
    last_bytes = launch.shared_bytes;
    driver.clock_us += last_bytes == usual_bytes ? 20 : 10;
  };
  const Array x = Device::open("cuda:0").upload(std::vector<float>(64 * 64), {64, 64}, bf16);
  const Array out = Device::open("cuda:0").upload(std::vector<float>(64 * 64), {64, 64}, bf16);
  const Gemm gemm("tuned_gemm", [](const lang::Expr& value, const GemmPosition& /*at*/) { return value + 1; });
  gemm({x, x, out});
  usual_bytes = last_bytes;
  const TuneResult result = gemm.tune({x, x, out});
  CHECK(result.trials.size() == 16);
  CHECK(result.winner != 0);
  last_bytes = usual_bytes;
  gemm({x, x, out});
  CHECK(last_bytes != usual_bytes);
}

TEST_CASE("every tuning that gemm offers gives the default one's result") {
  const Device device = Device::open("sim:sm_90a");
  std::vector<float> values(40 * 136);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 7) - 3;
  const Array x = device.upload(values, {40, 136}, f16), out = device.empty({40, 40}, f32);
  const TuneResult result = Gemm().tune({x, x, out}, {.transpose_b = true, .tuning = {.tile_m = 64}});
  CHECK(result.trials.size() > 8);
  for (const Trial& trial : result.trials) {
    CHECK_THAT(trial.name, contains("tile_m=64"));
    CHECK(trial.rejection.empty());
  }
}

void check_compile_log(const Function& function) {
  const std::string log = function.compile_log("sm_90a");
  CAPTURE(log);
  CHECK_THAT(log, contains(" 0 bytes stack frame, 0 bytes spill stores") && !contains("(C75"));
  for (auto at = log.find(" bytes stack frame"); at != std::string::npos; at = log.find(" bytes stack frame", at + 1)) {
    CHECK(log.substr(at - 2, 2) == " 0");
  }
}

void check_quality(const GemmArguments& arguments, const GemmOptions& options) {
  const Function function = Gemm().function(arguments, options);
  const std::string source = function.source("sm_90a");
  CAPTURE(arguments.out.shape()[0], arguments.out.shape()[1]);
  const bool is_odd = arguments.out.shape()[1] % 2 != 0;  // TMA can't store such rows, and one remark says so
  CHECK(function.remarks("sm_90a").size() == (is_odd ? 1 : 0));
  CHECK_THAT(source, contains("wgmma.mma_async") && contains("tma_load"));
  CHECK((source.find("tma_store") == std::string::npos) == is_odd);
  check_compile_log(function);
}

TEST_CASE("plain gemms neither stage, spill nor serialise") {
  check_quality(nt(8192, 8192, 8192), {.transpose_b = true});
  check_quality({shaped({4000, 1024}), shaped({1024, 14336}), shaped({4000, 14336})}, {.dynamic_m = true});
  check_quality(nt(16, 1024, 14336), {.transpose_b = true});
  check_quality(nt(4096, 4096, 4096, f32), {.transpose_b = true, .tf32 = true});
  GemmArguments grouped{shaped({8192, 4096}), shaped({8, 4096, 4096}), shaped({8192, 4096})};
  grouped.group_sizes = shaped({8}, i32);
  check_quality(grouped, {.transpose_b = true});
}

TEST_CASE("gemms with transposed tiles neither stage, spill nor serialise") {
  check_quality(nt(7000, 1280, 5120), {.transpose_b = true, .tuning = {.tile_m = 136}});
  GemmArguments biased = nt(900, 4096, 11008);
  biased.bias = shaped({4096});
  check_quality(biased, {.transpose_b = true, .activation = GemmActivation::gelu, .tuning = {.tile_m = 232}});
}

TEST_CASE("gemms of odd widths neither stage, spill nor serialise") {
  GemmArguments added = nt(30001, 50257, 768), biased = nt(8192, 32001, 4096);
  added.residual = added.out;
  biased.bias = shaped({32001});
  check_quality(added, {.transpose_b = true});
  check_quality(biased, {.transpose_b = true, .activation = GemmActivation::gelu});
}

TEST_CASE("tiles leave room for their epilogues") {
  GemmArguments scaled = nt(11546, 18048, 7488, e4m3);
  scaled.a_scale = scaled.b_scale = scaled.bias = shaped({18048});
  check_quality(scaled, {.transpose_b = true, .scaling = GemmScaling::row, .fast_sums = true});
  GemmArguments blocks = nt(968, 11008, 8192, i8);
  blocks.a_scale = blocks.b_scale = shaped({1}, f32);
  check_quality(blocks, {.transpose_b = true, .scaling = GemmScaling::block});
  GemmArguments quantised = nt(753, 5120, 1984, i8);
  quantised.a_scale = quantised.b_scale = shaped({1}, f32);
  check_quality(
      quantised,
      {.transpose_b = true, .activation = GemmActivation::relu, .scaling = GemmScaling::row, .dynamic_m = true});
  check_quality(nt(4062, 9504, 1920), {.transpose_b = true, .activation = GemmActivation::silu});
  check_quality({shaped({1291, 9216}), shaped({9216, 10016}), shaped({1291, 10016})},
                {.activation = GemmActivation::gelu});
  check_quality(nt(942, 7457, 12608), {.transpose_b = true});
  GemmArguments added = nt(7321, 1024, 3712);
  added.residual = added.out;
  check_quality(added, {.transpose_b = true, .activation = GemmActivation::gelu});
}

TEST_CASE("tiles leave room for operands that threads move") {
  const Gemm gemm;
  check_compile_log(gemm.function({shaped({1280, 4293}, e4m3), shaped({4096, 1280}, e4m3), shaped({4293, 4096})},
                                  {.transpose_a = true, .transpose_b = true, .fast_sums = true}));
  GemmArguments scaled{shaped({2, 2000, 7055}, i8), shaped({2, 4096, 2000}, i8), shaped({2, 7055, 4096})};
  scaled.a_scale = scaled.b_scale = shaped({1}, f32);
  check_compile_log(gemm.function(
      scaled,
      {.transpose_a = true, .transpose_b = true, .activation = GemmActivation::silu, .scaling = GemmScaling::tensor}));
  GemmArguments added = nt(5264, 14112, 2803, e4m3);
  added.residual = added.out = shaped({5264, 14112}, f32);
  added.bias = shaped({14112}, f32);
  check_compile_log(gemm.function(added, {.transpose_b = true, .fast_sums = true}));
  check_compile_log(gemm.function(nt(960, 15232, 11249, f16), {.transpose_b = true}));
  check_compile_log(gemm.function({shaped({128, 6144}, i8), shaped({6144, 1229}, i8), shaped({128, 1229}, f32)},
                                  {.dynamic_m = true}));
}

TEST_CASE("the most crowded epilogues get the smallest tiles") {
  const Gemm gemm;
  GemmArguments gated{shaped({15872, 16253}, f32), shaped({15872, 896}, f32), shaped({16253, 896}, f32)};
  gated.up = gated.b;
  gated.residual = gated.out;
  gated.a_scale = gated.b_scale = gated.up_scale = gated.bias = gated.up_bias = shaped({896}, f32);
  check_compile_log(gemm.function(gated, {.transpose_a = true, .scaling = GemmScaling::row, .tf32 = true}));
  GemmArguments grouped{shaped({1024, 1680}), shaped({64, 1024, 9984}), shaped({1680, 9984}, e4m3)};
  grouped.group_sizes = shaped({64}, i32);
  grouped.residual = grouped.out;
  grouped.bias = shaped({64, 9984}, f32);
  check_compile_log(gemm.function(grouped, {.transpose_a = true}));
}

TEST_CASE("tiles leave room for a residual with 64-bit offsets") {
  const Gemm gemm;
  GemmArguments added{shaped({64, 16384, 9328}, f16), shaped({64, 9328, 3072}, f16), shaped({64, 16384, 3072}, f16)};
  added.residual = added.out;
  check_compile_log(gemm.function(added));
  GemmArguments scaled{shaped({64, 10467, 11008}, f32), shaped({64, 5120, 11008}, f32),
                       shaped({64, 10467, 5120}, e4m3)};
  scaled.residual = scaled.out;
  scaled.bias = shaped({5120});
  scaled.a_scale = scaled.b_scale = shaped({1}, f32);
  check_compile_log(gemm.function(
      scaled, {.transpose_b = true, .activation = GemmActivation::silu, .scaling = GemmScaling::row, .tf32 = true}));
}

TEST_CASE("fused and scaled gemms neither stage, spill nor serialise") {
  GemmArguments biased = nt(8192, 4096, 1024), gated = nt(4096, 14336, 4096), scaled = nt(4096, 4096, 4096, e4m3);
  biased.bias = shaped({4096});
  check_quality(biased, {.transpose_b = true, .activation = GemmActivation::gelu});
  biased.residual = biased.out;
  check_quality(biased, {.transpose_b = true});
  gated.up = gated.b;
  check_quality(gated, {.transpose_b = true, .activation = GemmActivation::silu});
  scaled.a_scale = scaled.b_scale = shaped({4096}, f32);
  check_quality(scaled, {.transpose_b = true, .scaling = GemmScaling::row});
  check_quality(scaled, {.transpose_b = true, .scaling = GemmScaling::row, .fast_sums = true});
  check_quality(scaled, {.transpose_b = true, .scaling = GemmScaling::block});
}

}  // namespace
}  // namespace tilejit::test
