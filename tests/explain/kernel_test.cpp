// What an explanation says about a whole kernel, and where it gets that from.
#include <fmt/format.h>

#include "compiler/nvrtc/ptxas_log.hpp"
#include "explained.hpp"
#include "inspect/explain/resources.hpp"
#include "jit/warmer.hpp"
#include "support/temporary_folder.hpp"

namespace tilejit::test {
namespace {

TEST_CASE("a kernel has its map, roles, pipeline, registers, occupancy and CUDA, also from the disk cache") {
  const TemporaryFolder cache;
  const Runtime first({.cache_dir = cache.path()}), second({.cache_dir = cache.path()});
  const Function function = Jit("gemm", gemm, first)(512);
  const std::string text = function.explain().text();
  const int registers = cuda::register_use(function.compile_log("sm_90a"), "gemm_kernel0").value().registers;
  CHECK_THAT(function.compile_log("sm_90a"), contains(fmt::format("Used {} registers", registers)));
  CHECK_THAT(text, contains(fmt::format("{} a thread at launch; no spills", registers)));
  CHECK_THAT(text, contains("threads 0-127: consumers") && contains("threads 128-159: the producer"));
  CHECK_THAT(text, contains("3 stages of a and b, by TMA"));
  CHECK_THAT(text, contains("49,152   49,152  b: 64x128 f16, 128-byte swizzle, 3 slots"));
  CHECK_THAT(text, contains("2 blocks on an SM, 10 of 64 warps; limited by shared memory"));
  CHECK_THAT(text, contains(function.source("sm_90a")));

  CHECK(Jit("gemm", gemm, second)(512).explain().text() == text);
  CHECK(second.stats().compiles == 0);
  CHECK(second.stats().disk_hits == 1);
}

TEST_CASE("a kernel has its block order and its steady loop") {
  const FakeNvrtc nvrtc;
  const std::string text = Jit("gemm", gemm, Runtime({.cache_dir = ""}))(512).explain().text();
  CHECK_THAT(text, contains("block order    grouped"));
  std::size_t at = text.find("steady loop    explained.hpp");
  for (const char* step : {"[late] is the work of the iteration before", "- wait for A_B", "- issue c += a @ b",
                           "[late], leaving 1 in flight", "- release A_B [late]"}) {
    CAPTURE(step, text);
    REQUIRE((at = text.find(step, at)) != std::string::npos);
  }
}

TEST_CASE("an accumulator that spills is advised more threads, which end the spills") {
  const Jit product("product", [](int threads) {
    const T::Tensor A("A", {128, 64}, T::f16), B("B", {64, 256}, T::f16), C("C", {128, 256}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = threads})) {
      const auto a = T::alloc_shared({128, 64}, T::f16), b = T::alloc_shared({64, 256}, T::f16);
      const auto c = T::alloc_fragment({128, 256}, T::f32);
      T::copy(A, a);
      T::copy(B, b);
      T::copy(C, c);
      T::gemm(a, b, c);
      T::copy(c, C);
    }
  });
  CHECK_THAT(product(128).explain("sm_90a").text(), contains("give the block more threads"));
  CHECK_THAT(product(256).explain("sm_90a").text(), contains("no spills") && !contains("more threads"));
}

TEST_CASE("a block that has all of the SM's registers and spills is advised smaller fragments, which end the spills") {
  const Jit crowded("crowded", [](int rows) {
    const T::Tensor X("X", {rows, 1024}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = 1024})) {
      auto x = T::alloc_fragment({rows, 1024}, T::f32), top = T::alloc_fragment({1024}, T::f32);
      T::copy(X, x);
      T::reduce_max(x, top, {.dim = 0});
      for (auto [i, j] : T::Parallel(rows, 1024)) X(i, j) = x(i, j) - top(j);
    }
  });
  CHECK_THAT(crowded(96).explain("sm_80").text(),
             contains("64 a thread at launch; spills: ") && contains("use smaller fragments"));
  CHECK_THAT(crowded(16).explain("sm_80").text(), contains("no spills") && !contains("smaller fragments"));
}

TEST_CASE("without NVRTC the registers are unknown, and the rest is there") {
  FakeNvrtc nvrtc;
  nvrtc.failures = 1;
  CHECK_THAT(Jit("gemm", gemm)(512).explain().text(),
             contains("unknown: NVRTC 13.0 can't compile") && contains("at most 2 blocks") && contains("wgmma m64"));
}

TEST_CASE("bundled code is explained only if it is what this compiler makes") {
  const TemporaryFolder folder;
  const std::string bundle = folder.path() / "gemm.tjb";
  const auto explain_with = [&](bool sealed) {
    return Jit("gemm", gemm, Runtime({.cache_dir = "", .bundle = bundle, .sealed = sealed}))(512).explain().text();
  };
  {
    const FakeNvrtc nvrtc;
    detail::Warmer warmer;
    warmer.warm({Jit("gemm", gemm, Runtime({.cache_dir = folder.path() / "cache"}))(512), "sm_90a", ""});
    warmer.write_bundle(bundle, "");
    CHECK_THAT(explain_with(false), contains("wgmma m64"));
    CHECK_THROWS_WITH(explain_with(true), contains("can't be had to compare"));
  }
  CHECK_THROWS_WITH(explain_with(false), contains("isn't what this compiler makes"));
  CHECK_THROWS_WITH(Bundle(bundle).kernel("gemm")(512).explain(), contains("keeps neither the source"));
}

TEST_CASE("each of ptxas's figures goes to its own kernel") {
  constexpr std::string_view log = R"(
ptxas info    : (C7514) Potential Performance Loss: wgmma.mma_async instructions are serialized in the function 'f_kernel1'
ptxas info    : Function properties for f_kernel10
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 12 registers, used 0 barriers
ptxas info    : Function properties for f_kernel1
    40 bytes stack frame, 36 bytes spill stores, 44 bytes spill loads
ptxas info    : Used 255 registers, used 1 barriers
)";
  const auto [registers, stack, stores, loads] = cuda::register_use(log, "f_kernel1").value();
  CHECK(std::array{registers, stack, stores, loads} == std::array{255, 40, 36, 44});
  CHECK(cuda::register_use(log, "f_kernel10")->registers == 12);
  CHECK_FALSE(cuda::register_use(log, "f_kernel0"));
  CHECK(cuda::serialisation_notes(log, "f_kernel1").size() == 1);
  CHECK(cuda::serialisation_notes(log, "f_kernel10").empty());
}

TEST_CASE("occupancy names its limit") {
  const auto of = [](int threads, int registers, int bytes, std::string_view target) {
    const auto found =
        explain::occupancy_of({.threads = threads, .shared_bytes = bytes}, registers, parse_target(target));
    return fmt::format("{} {}", found.blocks, fmt::join(found.limits, ", "));
  };
  CHECK(of(256, 24, 0, "sm_90a") == "8 threads");
  CHECK(of(256, 24, 0, "sm_86") == "6 threads");
  CHECK(of(32, 24, 0, "sm_89") == "24 the number of blocks");
  CHECK(of(160, 129, 0, "sm_90a") == "2 registers");
  CHECK(of(128, 32, 115712, "sm_90a") == "2 shared memory");
  CHECK(of(128, 32, 115713, "sm_90a") == "1 shared memory");
}

TEST_CASE("roles and their events are listed") {
  const std::string text = explained(128, [] {
    const T::Tensor X("X", {64}, T::f32), Y("Y", {64}, T::f32);
    auto tile = T::alloc_shared({64}, T::f32, "tile");
    const T::Event loaded("loaded"), stored("stored");
    T::Role("loader", {32}, [&] {
      T::copy(X, tile);
      T::set(loaded);
      T::wait(stored);
    });
    T::Role("storer", {128}, [&] {
      T::wait(loaded);
      T::copy(tile, Y);
      T::set(stored);
    });
  });
  CHECK_THAT(text, contains("threads 0-31: loader") && contains("threads 32-159: storer"));
  CHECK_THAT(text, contains("the wait for loaded waits for it") && contains("waits for loaded, on an mbarrier"));
  CHECK_THAT(text, contains("sets stored, by bar.arrive") && contains("waits for stored, at a named barrier"));
}

TEST_CASE("a channel is listed with its roles, its slots and its barriers") {
  const std::string text = explained(128, [] {
    const T::Tensor X("X", {64}, T::f32), Y("Y", {64}, T::f32);
    auto tile = T::alloc_shared({64}, T::f32, "tile");
    const T::Channel rows("rows", {tile}, {.slots = 2}), turn("turn");
    T::Role("loader", {32},
            [&] { T::acquire(rows), T::copy(X, tile), T::commit(rows), T::wait(turn), T::release(turn); });
    T::Role("storer", {128},
            [&] { T::wait(rows), T::copy(tile, Y), T::release(rows), T::acquire(turn), T::commit(turn); });
  });
  CHECK_THAT(text, contains("rows: 2 slots of tile, from loader by TMA to storer, on mbarriers"));
  CHECK_THAT(text, contains("turn: 1 slot of nothing, from storer to loader, on named barriers"));
  CHECK_THAT(text, contains("into the channel rows of 2 slots") && contains("releases turn, by bar.arrive"));
}

}  // namespace
}  // namespace tilejit::test
