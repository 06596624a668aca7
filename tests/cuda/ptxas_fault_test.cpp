#include "compiler/nvrtc/ptxas_fault.hpp"

#include <tilejit/tilejit.hpp>

#include "compiler/nvrtc/nvrtc.hpp"
#include "support/fake_cuda.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

std::string function_with(const std::string& before, const std::string& after = "") {
  const std::string use = "\tnot.b32 \t%r2, %r1;\n\tand.b32  \t%r3, %r2, 7;\n";
  return ".entry k()\n{\n" + before + use + after + "$L__end:\n\tret;\n}\n";
}

bool meets_fault(const std::string& before, const std::string& after = "") {
  return cuda::meets_ptxas_fault(function_with(before, after));
}

}  // namespace

TEST_CASE("a complement is at risk only where a branch has fixed its register") {
  const std::string differs = "\tsetp.ne.s32 \t%p1, %r1, 2;\n", equals = "\tsetp.eq.s32 \t%p1, %r1, 2;\n";
  CHECK(meets_fault(differs + "\t@%p1 bra \t$L__end;\n"));
  CHECK(meets_fault(equals + "\t@!%p1 bra \t$L__end;\n"));
  CHECK(meets_fault(equals + "\t@%p1 bra \t$L__use;\n\tbra.uni \t$L__end;\n$L__use:\n"));
  CHECK(meets_fault(differs + "\tor.pred \t%p3, %p2, %p1;\n\t@%p3 bra \t$L__end;\n"));

  CHECK_FALSE(meets_fault(equals + "\t@%p1 bra \t$L__end;\n"));
  CHECK_FALSE(meets_fault(differs + "\t@%p1 bra \t$L__join;\n\tbar.sync 0;\n$L__join:\n"));
  CHECK_FALSE(meets_fault(differs + "\tand.pred \t%p3, %p2, %p1;\n\t@%p3 bra \t$L__end;\n"));
  CHECK_FALSE(meets_fault("\tsetp.ne.s32 \t%p1, %r9, 2;\n\t@%p1 bra \t$L__end;\n"));
  CHECK_FALSE(meets_fault("", differs + "\t@%p1 bra \t$L__end;\n"));
}

TEST_CASE("code at risk is assembled again without optimisation") {
  const FakeNvrtc nvrtc;  // Its PTX is the source.
  const LogCapture log;
  const bool at_risk = GENERATE(false, true);
  const std::string branch = at_risk ? "setp.ne.s32 %p1, %r1, 2;\n@%p1 bra $L__end;\n" : "";
  cuda::compile_cubin(function_with(branch), "k", parse_target("sm_80"));
  CHECK((nvrtc.options.find("-O0") != std::string::npos) == at_risk);
  CHECK(log.warnings.size() == (at_risk ? 1 : 0));
}

TEST_CASE("work on a wgmma's sums is at risk only where a basic block repeats it") {
  const std::string wgmma = "\t{ .reg .pred p; wgmma.mma_async.sync.aligned {%f1, %f2}, %rd1, %rd2, p, 1, 1; }\n";
  const auto repeats = [&](const std::string& between, const std::string& last) {
    return cuda::repeats_work_on_sums(wgmma + "\tadd.f32 \t%f5, %f2, %f9;\n" + between + last);
  };
  CHECK(repeats(wgmma, "\tadd.f32 \t%f6, %f9, %f2;\n"));
  CHECK(repeats(wgmma + "\tbar.sync 0;\n\tmov.f32 \t%f7, %f9;\n", "\tadd.f32 \t%f6, %f2, %f7;\n"));
  CHECK_FALSE(repeats("", "\tadd.f32 \t%f6, %f2, %f9;\n"));
  CHECK_FALSE(repeats(wgmma, "\tadd.f32 \t%f6, %f2, %f8;\n"));
  CHECK_FALSE(repeats("\t@%p1 bra \t$L__wait;\n" + wgmma, "\tadd.f32 \t%f6, %f2, %f9;\n"));
}

TEST_CASE("the same work on a growing sum gives new results") {
  namespace T = lang;
  const Function function = Jit("snapshots", [] {
    const T::Tensor X("X", {64, 16}, T::f16), Y("Y", {64, 64}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      const auto x = T::alloc_shared({64, 16}, T::f16);
      const auto sum = T::alloc_fragment({64, 64}, T::f32);
      const auto first = T::alloc_fragment({64, 64}, T::f32), second = T::alloc_fragment({64, 64}, T::f32);
      T::copy(X, x);
      T::clear(sum);
      for (const T::Tile& snapshot : {first, second}) {
        T::gemm(x, x, sum, {.transpose_b = true});
        for (auto [i, j] : T::Parallel(64, 64)) snapshot(i, j) = sum(i, j) + 7;
      }
      for (auto [i, j] : T::Parallel(64, 64)) Y(i, j) = first(i, j) * second(i, j);
    }
  })();
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Array ones = device.upload(std::vector<float>(1024, 1), {64, 16}, T::f16);
  CHECK(function.apply(ones)[0].download<float>() == std::vector<float>(4096, 23 * 39));
}

TEST_CASE("accumulators that start as equal zeros aren't serialized") {
  namespace T = lang;
  const Function function = Jit("equal_zeros", [] {
    const T::Tensor X("X", {64, 16}, T::f16), W("W", {32, 16}, T::f16), Y("Y", {64, 16}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      const auto x = T::alloc_shared({64, 16}, T::f16), w = T::alloc_shared({16, 16}, T::f16);
      const auto product = T::alloc_fragment({64, 16}, T::f32), sum = T::alloc_fragment({64, 16}, T::f32);
      const auto top = T::alloc_fragment({64}, T::f32);
      T::clear(product);
      T::clear(sum);
      T::copy(X, x);
      for (auto k : T::Pipelined(2, {.num_stages = 2})) {
        T::reduce_max(product, top);
        for (auto [i, j] : T::Parallel(64, 16)) sum(i, j) *= T::select(top(i) > 3, 2.0F, -1.0F);
        T::copy(W(k * 16, 0), w);
        T::gemm(x, w, product, {.transpose_b = true, .clear_accum = true});
        T::gemm(x, w, sum);
      }
      T::copy(sum, Y);
    }
  })();
  CHECK_THAT(function.compile_log("sm_90a"), !contains("(C75"));
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto ones = [&](int rows) { return device.upload(std::vector<float>(rows * 16, 1), {rows, 16}, T::f16); };
  CHECK(function.apply(ones(64), ones(32))[0].download<float>() == std::vector<float>(1024, 48));
}

TEST_CASE("the first block finds its neighbour's row") {
  namespace T = lang;
  const Function function = Jit("neighbour", [] {
    const T::Tensor X("X", {T::dynamic("rows"), 128}, T::f32), Y("Y", {128}, T::f32);
    for (auto block : T::Kernel(T::dynamic("rows"))) {
      const auto row = T::alloc_shared({128}, T::f32);
      T::If(block == 0, [&] {
        T::copy(X((block + 1) % 2, 0), row);
        T::copy(row, Y);
      });
    }
  })();
  const Device device = Device::open(GENERATE(from_range(devices())));
  std::vector<float> rows(256, 1);
  std::fill_n(rows.begin(), 128, 0);
  CHECK(function.apply(device.upload(rows, {2, 128}, T::f32))[0].download<float>() == std::vector<float>(128, 1));
}

}  // namespace tilejit::test
