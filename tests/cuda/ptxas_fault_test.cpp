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
