// How the user's channels and events are lowered.
#include "passes/lowered.hpp"

namespace tilejit::test {
namespace {

struct HandGemm {
  int slots = 2;
  int loader_threads = 32;
  bool loads_first = false;
  bool ends_early = false;
  int readers = 2;

  void operator()() const {
    const T::Tensor A("A", {1024, 1024}, T::f16), B("B", {1024, 256}, T::f16), C("C", {1024, 256}, T::f16);
    for (auto block : T::Kernel(8)) {
      const auto a = T::alloc_shared({64 * readers, 32}, T::f16), b = T::alloc_shared({32, 256}, T::f16);
      const T::Channel operands("operands", {a, b}, {.slots = slots});
      const auto load = [&] {
        for (auto k : T::Serial(32)) {
          T::acquire(operands);
          T::copy(A(128 * block, 32 * k), a);
          T::copy(B(ends_early ? T::slice(32 * k, 32, {.valid = k}) : T::slice(32 * k, 32), T::all), b);
          T::commit(operands);
        }
      };
      if (loads_first) T::Role("loader", {.threads = loader_threads}, load);
      for (int part = 0; part < readers; ++part) {
        T::Role("", {}, [&] {
          const auto c = T::alloc_fragment({64, 256}, T::f32);
          T::clear(c);
          for (auto k : T::Serial(32)) {
            T::wait(operands);
            T::gemm(a(T::slice(64 * part, 64), T::all), b, c);
            T::release(operands);
          }
          T::copy(c, C(128 * block + 64 * part, 0));
        });
      }
      if (!loads_first) T::Role("loader", {.threads = loader_threads}, load);
    }
  }
};

std::vector<int> register_counts(const Lowered& lowered) {
  std::vector<int> counts;
  for (const thread::SetRegisters& set : lowered.all<thread::SetRegisters>()) counts.push_back(set.count);
  std::ranges::sort(counts);
  return counts;
}

TEST_CASE("a role's copies into a channel are TMA loads, and its registers go to the roles that multiply") {
  for (const HandGemm& kernel : {HandGemm{}, HandGemm{.loader_threads = 128, .loads_first = true}}) {
    const Lowered lowered(kernel, "sm_90a");
    CHECK(lowered.all<thread::TmaLoad>().size() == 2);
    CHECK(lowered.all<thread::AsyncCopy>().empty());
    CHECK(lowered.all<thread::Wgmma>().front().n == 256);
    CHECK(lowered.kernel().plan.threads == 384);
    CHECK(register_counts(lowered) == std::vector{24, 240});
    CHECK(lowered.remarks().empty());
  }
}

TEST_CASE("a loading role that shares a warpgroup keeps its registers, and says so") {
  const Lowered lowered(HandGemm{.loads_first = true}, "sm_90a");
  CHECK(register_counts(lowered).empty());
  CHECK_THAT(lowered.remarks(), contains("the role loader keeps its registers"));
}

TEST_CASE("a copy into a channel that TMA can't make uses cp.async beside the others, and says why") {
  const Lowered lowered(HandGemm{.ends_early = true}, "sm_90a");
  CHECK(lowered.all<thread::TmaLoad>().size() == 1);
  CHECK_FALSE(lowered.all<thread::AsyncCopy>().empty());
  CHECK_THAT(lowered.remarks(), contains("uses cp.async, not TMA: its source has a valid count"));
}

TEST_CASE("without TMA a channel takes named barriers while they last") {
  for (const char* target : {"sm_80", "sm_90"}) {
    const Lowered lowered(HandGemm{.slots = 4}, target);
    CHECK(lowered.all<thread::MbarrierInit>().empty());
    CHECK(std::ranges::max(lowered.all<thread::EventBarrier>(), {}, &thread::EventBarrier::id).id == 15);
  }
  CHECK(Lowered(HandGemm{.slots = 5}, "sm_90").all<thread::EventBarrier>().empty());
  CHECK_THROWS_WITH(Lowered(HandGemm{.slots = 5}, "sm_80"),
                    contains("the channel operands needs 15 of a block's named barriers") && contains("12 are left"));
}

TEST_CASE("a copy that an event hands over is a TMA load, unless its role comes back to the tile") {
  const auto kernel = [](bool comes_back) {
    return [=] {
      const T::Tensor X("X", {256, 64}, T::f16), Y("Y", {256, 64}, T::f16);
      for (auto block : T::Kernel(1)) {
        const auto tile = T::alloc_shared({64, 64}, T::f16);
        const T::Event full("full"), free("free");
        T::Role("loader", {.threads = 32}, [&] {
          for (auto k : T::Serial(4)) {
            T::copy(X(64 * k, 0), tile);
            T::set(full);
            if (comes_back) T::print("first", tile(0, 0));
            T::wait(free);
          }
        });
        T::Role("storer", {}, [&] {
          for (auto k : T::Serial(4)) T::wait(full), T::copy(tile, Y(64 * k, 0)), T::set(free);
        });
      }
    };
  };
  CHECK(Lowered(kernel(false), "sm_90a").all<thread::TmaLoad>().size() == 1);
  CHECK_THAT(Lowered(kernel(true), "sm_90a").remarks(), contains("may be touched without a wait for full"));
}

TEST_CASE("a loop with one stage has a producer, and hands its slot back before the next iteration") {
  CHECK(Lowered([] { gemm({.stages = 1}); }, "sm_90a").outline().starts_with("{ full wgmma wait0 release }"));
  CHECK(Lowered([] { gemm({.stages = 0}); }, "sm_90a").all<thread::TmaLoad>().empty());
  CHECK(Lowered([] { gemm({.stages = 1}); }, "sm_80").outline() ==
        Lowered([] { gemm({.stages = 0}); }, "sm_80").outline());
}

TEST_CASE("a loop with room for one stage has a producer, if there is room for its mbarriers too") {
  const auto kernel = [](int rows) {
    return [=] {
      const T::Tensor X("X", {4 * rows, 64}, T::f32), Y("Y", {4}, T::f32);
      for (auto block : T::Kernel(1)) {
        const auto x = T::alloc_shared({rows, 64}, T::f32);
        T::annotate_swizzle(x, 0);
        for (auto k : T::Pipelined(4)) T::copy(X(rows * k, 0), x), Y(k) = x(1, 1);
      }
    };
  };
  CHECK_FALSE(Lowered(kernel(904), "sm_90a").all<thread::TmaLoad>().empty());
  CHECK(Lowered(kernel(908), "sm_90a").all<thread::TmaLoad>().empty());  // exactly 227 KB
}

}  // namespace
}  // namespace tilejit::test
