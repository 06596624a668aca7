// Which instructions a target's features give.
#include "lowered.hpp"

namespace tilejit::test {
namespace {

/// As attention's backward pass adds to dQ. If it `reads_back`, the kernel also reads the sums.
void add_products(DType dtype, bool reads_back = false) {
  const T::Tensor A("A", {1024, 64}, T::f16), B("B", {64, 64}, T::f16), Sums("Sums", {1024, 64}, dtype);
  for ([[maybe_unused]] auto block : T::Kernel(4)) {
    const auto a = T::alloc_shared({64, 64}, T::f16, "a"), b = T::alloc_shared({64, 64}, T::f16, "b");
    const auto c = T::alloc_fragment({64, 64}, T::f32, "c");
    T::copy(B, b);
    for (auto k : T::Pipelined(16, {.num_stages = 2})) {
      T::copy(A(k * 64, 0), a);
      T::gemm(a, b, c, {.clear_accum = true});
      T::atomic_add(Sums(k * 64, 0), c);
    }
    if (reads_back) T::print("first", Sums(0, 0));
  }
}

void add_elementwise(DType dtype) {
  const T::Tensor X("X", {64, 64}, dtype), Sums("Sums", {64, 64}, dtype);
  for ([[maybe_unused]] auto block : T::Kernel(4)) {
    for (auto [i, j] : T::Parallel(64, 64)) T::atomic_add(Sums(i, j), 2 * X(i, j));
  }
}

}  // namespace

TEST_CASE("TMA feeds mma.sync through a producer, and stores its result") {
  const Lowered lowered([] { gemm({.n = 128, .stages = 3}); }, GENERATE("sm_90+tma", "sm_100", "sm_120"));
  CHECK(lowered.remarks().empty());
  CHECK(lowered.kernel().plan.threads == 256 + 32);
  CHECK_FALSE(lowered.all<thread::TmaLoad>().empty());
  CHECK_FALSE(lowered.all<thread::Mma>().empty());
  CHECK_FALSE(lowered.all<thread::StoreMatrix>().empty());
  CHECK_FALSE(lowered.all<thread::TmaStore>().empty());
  CHECK(lowered.all<thread::AsyncCopy>().empty());
}

TEST_CASE("without setmaxnreg, a producer may not crowd the sums out of the registers") {
  const auto large = [] { gemm({.m = 256, .n = 160, .stages = 2}); };
  const Lowered plain(large, "sm_100");
  CHECK_THAT(plain.remarks(), contains("a producer would leave a thread 168 registers, and its sums take 160"));
  CHECK(plain.kernel().plan.threads == 256);
  const Lowered specific(large, "sm_100a");
  CHECK(specific.remarks().empty());
  CHECK(specific.all<thread::SetRegisters>().size() == 2);
}

TEST_CASE("a cluster without multicast loads its own tiles, and says so") {
  const auto clustered = [] { gemm({.n = 128, .stages = 3, .cluster = 2}); };
  CHECK_THAT(Lowered(clustered, "sm_100").remarks(), contains("isn't multicast: sm_100 has no multicast"));
  CHECK(Lowered(clustered, "sm_100a").remarks().empty());
}

TEST_CASE("a TMA load on sm_120 names the block's own shared memory") {
  const Function function = Jit("own", [] { gemm({.n = 128, .stages = 3}); })();
  CHECK_THAT(function.source("sm_120"), contains("2d.shared::cta.global") && !contains("shared::cluster"));
}

TEST_CASE("a TMA reduce drains behind the next iteration") {
  const DType dtype = GENERATE(T::f32, T::f16, T::bf16);
  const Lowered lowered([&] { add_products(dtype); }, GENERATE("sm_90a", "sm_90+tma"));
  CHECK(lowered.remarks().empty());
  REQUIRE(lowered.all<thread::TmaStore>().size() == 1);
  CHECK(lowered.all<thread::TmaStore>().front().adds);
  CHECK(lowered.all<thread::Atomic>().empty());
  CHECK(lowered.all<thread::Barrier>().size() == 1);  // after the mbarriers' set-up
  for (const thread::WaitGroup& wait : lowered.all<thread::WaitGroup>())
    CHECK(wait.kind != thread::WaitGroup::Kind::bulk);
}

TEST_CASE("a tensor that is read again gets vector atomics in place of a TMA reduce") {
  const Lowered lowered([] { add_products(T::f32, true); }, "sm_90a");
  CHECK(lowered.remarks() == "the addition of c to Sums doesn't use a TMA reduce: the kernel comes back to Sums\n");
  REQUIRE(lowered.all<thread::AddVector>().size() == 1);
  CHECK(lowered.all<thread::AddVector>().front().bytes == 8);
}

TEST_CASE("atomics are as wide as the target allows") {
  const auto bytes = [](DType dtype, std::string_view target) {
    const auto vectors = Lowered([&] { add_elementwise(dtype); }, target).all<thread::AddVector>();
    return vectors.empty() ? 0 : vectors.front().bytes;
  };
  for (const DType dtype : {T::f32, T::f16, T::bf16}) {
    CHECK(bytes(dtype, "sm_90a") == 16);
    CHECK(bytes(dtype, "sm_80") == (dtype == T::f16 ? 4 : 0));
  }
  CHECK(bytes(T::i32, "sm_90a") == 0);
}

TEST_CASE("NVRTC assembles each way to add") {
  const DType dtype = GENERATE(T::f32, T::f16, T::bf16);
  const auto both = [&] {
    add_products(dtype);
    const T::Tensor Row("Row", {1024}, dtype);
    for ([[maybe_unused]] auto block : T::Kernel(4)) {
      for (auto i : T::Parallel(1024)) T::atomic_add(Row(i), i);
    }
  };
  for (const char* target : {"sm_90a", "sm_90", "sm_80"}) {
    CAPTURE(name_of(dtype), target);
    CHECK_NOTHROW(Jit("adds", both)().compile(target));
  }
}

}  // namespace tilejit::test
