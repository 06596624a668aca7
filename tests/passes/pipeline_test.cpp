// The schedules that make kernels fast. That they are right is for the behaviour tests and the fuzzer.
#include "lowered.hpp"

namespace tilejit::test {
namespace {

/// Sums tiles of X, which `load` brings into a [64, 64] tile.
void sum_tiles(const std::function<void(const T::Tensor& X, const T::Tensor& Index, T::Expr k, const T::Tile&)>& load) {
  const T::Tensor X("X", {1024, 64}, T::f16), Index("Index", {64}, T::i32), Y("Y", {64, 64}, T::f32);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto x = T::alloc_shared({64, 64}, T::f16, "x");
    const auto sum = T::alloc_fragment({64, 64}, T::f32);
    T::clear(sum);
    for (auto k : T::Pipelined(8, {.num_stages = 3})) {
      load(X, Index, k, x);
      for (auto [i, j] : T::Parallel(64, 64)) sum(i, j) += x(i, j);
    }
    T::copy(sum, Y);
  }
}

}  // namespace

TEST_CASE("a GEMM on Hopper keeps one product in flight and frees the slot before") {
  const Lowered lowered([] { gemm({}); }, "sm_90a");
  CHECK(lowered.outline() == "{ full wgmma wait1 release } wait0 release barrier store");
  CHECK(lowered.remarks().empty());
  CHECK(lowered.kernel().plan.threads == 384);
  CHECK(lowered.all<thread::Wgmma>().front().n == 256);
  CHECK(lowered.all<thread::SetRegisters>().size() == 2);
  CHECK_FALSE(lowered.all<thread::StoreMatrix>().empty());
  // Four stages and their barriers: the epilogue's panels reuse that space.
  CHECK(lowered.kernel().plan.shared_bytes == 4 * (128 + 256) * 64 * 2 + 64);
}

TEST_CASE("a tile that each run of a loop holds gets a second slot from memory that would lie idle") {
  const auto slots_of_held = [](int held_depth, int stages, bool repeats) {
    const Lowered lowered(
        [=] {
          const T::Tensor X("X", {4096, 512}, T::f16), Y("Y", {4096, 64}, T::f32);
          for (auto block : repeats ? T::Persistent(64) : T::Kernel(64)) {
            const auto held = T::alloc_shared({64, held_depth}, T::f16, "held"), b = T::alloc_shared({64, 64}, T::f16);
            const auto c = T::alloc_fragment({64, 64}, T::f32);
            T::copy(X(64 * block, 0), held), T::clear(c);
            for (auto k : T::Pipelined(16, {.num_stages = stages}))
              T::copy(X(64 * k, 0), b), T::gemm(held(T::all, T::slice(0, 64)), b, c);
            T::copy(c, Y(64 * block, 0));
          }
        },
        "sm_90a");
    return lowered.all<thread::TmaLoad>().front().target.buffer->shape[0]->bits;
  };
  CHECK(slots_of_held(64, 8, true) == 2);
  CHECK(slots_of_held(64, 8, false) == 1);
  CHECK(slots_of_held(256, 7, true) == 1);   // Two blocks would no longer share an SM.
  CHECK(slots_of_held(512, 16, true) == 1);  // It wouldn't fit.
}

TEST_CASE("a cluster loads only its common tile by multicast, half from each block") {
  const Lowered lowered([] { gemm({.cluster = 2}); }, "sm_90a");
  CHECK(lowered.remarks().empty());
  CHECK(lowered.kernel().plan.cluster == 2);
  for (const thread::TmaLoad& load : lowered.all<thread::TmaLoad>()) {
    CHECK(load.multicast == (load.target.buffer->shape[1]->bits == 128));
    CHECK(lowered.kernel().plan.tensor_maps.at(load.map).box == std::vector{64, 64});
  }
}

TEST_CASE("blocks that share nothing are launched without their cluster") {
  CHECK(Lowered([] { gemm({.n = 128, .cluster = 2}); }, "sm_90").kernel().plan.cluster == 1);
}

TEST_CASE("a team passes the turn before it waits for its last product") {
  const Lowered lowered([] { gemm({.n = 128, .threads = 128, .teams = 2}); }, "sm_90a");
  CHECK(lowered.outline() == "{ take { full wgmma wait1 release } pass wait0 release shuffle store }");
  CHECK(lowered.remarks().empty());
  CHECK(lowered.kernel().plan.threads == 384);
  CHECK(lowered.all<thread::SetRegisters>().size() == 2);
}

TEST_CASE("each wgmma fits the registers that its thread starts with") {
  const GemmConfig config =
      GENERATE(GemmConfig{.m = 192, .threads = 384}, GemmConfig{.m = 256, .n = 160, .stages = 2, .threads = 512},
               GemmConfig{.m = 64, .threads = 128, .teams = 3});
  CAPTURE(config.threads);
  CHECK_NOTHROW(Jit("wide", [=] { gemm(config); })().compile("sm_90a"));
}

TEST_CASE("a GEMM on other targets has one barrier an iteration") {
  const Lowered lowered([] { gemm({.n = 128, .stages = 3}); }, GENERATE("sm_80", "sm_90"));
  CHECK(lowered.outline() == "cp { cp_wait1 barrier cp mma }");
  CHECK(lowered.remarks().empty());
  CHECK(lowered.all<thread::AsyncCopy>().front().bytes == 16);
}

TEST_CASE("the stage count gives way to shared memory") {
  const Lowered lowered([] { gemm({.stages = 9}); }, "sm_90a");
  CHECK(lowered.remarks() == "shared memory holds 4 of this loop's 9 stages\n");
}

TEST_CASE("rows that TMA can't address step down to cp.async, and then to plain loads") {
  // The last barrier frees the stages' memory for the panels that the result is stored through.
  const Lowered aligned_to_8([] { gemm({.n = 128}); }, "sm_90a", 8);
  CHECK(aligned_to_8.outline() == "cp { cp_wait2 barrier cp wgmma wait0 } barrier");
  CHECK_THAT(aligned_to_8.remarks(),
             contains("uses cp.async, not TMA: the rows of A aren't contiguous and 16-byte aligned"));

  const Lowered aligned_to_2([] { gemm({.n = 128}); }, "sm_90a", 2);
  CHECK(aligned_to_2.outline() == "{ barrier wgmma wait0 } barrier");
  CHECK_THAT(aligned_to_2.remarks(),
             contains("doesn't use TMA or cp.async: its rows aren't contiguous and 4-byte aligned"));
}

TEST_CASE("softmax runs beside the last iteration's product, and its sum crosses lanes once") {
  const Lowered lowered([] { attention(); }, "sm_90a");
  CHECK_THAT(lowered.outline(), contains("{ full wgmma full wgmma wait1 release shuffle wait0 release } release "
                                         "full wgmma wait0 release shuffle barrier store"));
  CHECK(lowered.all<thread::Shuffle>().size() ==
        6);  // two each: the first iteration's maximum, the loop's, and the sum
  CHECK(lowered.all<thread::AsyncCopy>().empty());
  CHECK(lowered.remarks().empty());
}

TEST_CASE("three warpgroups take turns, also under a guard") {
  const bool skips = GENERATE(false, true);
  CHECK_THAT(Lowered([=] { attention(1, 192, skips); }, "sm_90a").outline(),
             contains("{ full take wgmma full wgmma pass wait1"));
}

TEST_CASE("a copy that is read once asks L2 to evict it first") {
  const bool once = GENERATE(false, true);
  const auto stream = [=] {
    sum_tiles([=](auto& X, auto&, auto k, auto& x) { T::copy(X(k * 64, 0), x, {.read_once = once}); });
  };
  CHECK((Jit("stream", stream)().source("sm_90a").find("L2::cache_hint") != std::string::npos) == once);
}

TEST_CASE("a tile gathered from pages is prefetched as a whole") {
  const auto gather = [] {
    sum_tiles([](auto& X, auto& Index, auto k, auto& x) {
      for (auto page : T::Serial(4)) T::copy(X(Index(k * 4 + page) * 16, 0), x(T::slice(page * 16, 16), T::all));
    });
  };
  const Lowered hopper(gather, "sm_90a");
  CHECK(hopper.all<thread::TmaLoad>().size() == 4);
  CHECK(hopper.all<thread::Read>().size() == 4);  // the producer's alone
  CHECK(hopper.remarks().empty());
  CHECK(Lowered(gather, "sm_80").outline() == "cp cp_wait1 barrier cp");
}

TEST_CASE("an index expression that is used many times is spelled out once") {
  const std::string source = Jit("many_uses",
                                 [=] {
                                   const auto n = T::dynamic("n"),
                                              parts = T::max(T::min(1000 / T::max(n * 8, 1), n), 1);
                                   const T::Tensor X("X", {n}, T::f32), Y("Y", {parts, 128}, T::f32);
                                   for (auto block : T::Kernel(1)) {
                                     for (int use = 0; use < 16; ++use) {
                                       for (auto i : T::Parallel(128)) Y(use + block, i) = X(i * parts + use);
                                     }
                                   }
                                 })()
                                 .source("sm_80");
  REQUIRE(source.find("1000") != std::string::npos);
  CHECK(source.find("1000") == source.rfind("1000"));
}

TEST_CASE("a copy that can't be prefetched says why") {
  const auto remarks = [](const auto& load) { return Lowered([&] { sum_tiles(load); }, "sm_90a").remarks(); };
  CHECK_THAT(remarks([](auto& X, auto&, auto k, auto& x) { T::copy(X(k, 0), x(T::slice(0, 32), T::all)); }),
             contains("the copy from X to x isn't prefetched: it fills only part of the tile"));
  CHECK_THAT(remarks([](auto& X, auto& Index, auto k, auto& x) {
               T::copy(X(Index(k), 0), x);
               Index(k + 1) = k;
             }),
             contains("it depends on Index, which the loop writes"));
  CHECK_THAT(remarks([](auto& X, auto&, auto k, auto& x) { T::If(k == 0, [&] { T::copy(X(0, 0), x); }); }),
             contains("the tile's uses don't all follow it within the iteration"));
}

}  // namespace tilejit::test
