#include <latch>
#include <thread>
#include <tilejit/kernels/gemm.hpp>
#include <tilejit/kernels/rows.hpp>

#include "kernels/launches.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

bool make_every_operation() {
  [[maybe_unused]] const std::tuple<kernels::Gemm, kernels::Attention, kernels::PagedDecode, kernels::RmsNorm> all;
  return find_kernel("gemm").name() == "gemm";
}

TEST_CASE("child: fork while another thread first makes the operations", "[.]") {
  std::latch start(2);
  const std::jthread other([&] {
    start.arrive_and_wait();
    make_every_operation();
  });
  start.arrive_and_wait();
  std::array<pid_t, 4> children{};
  for (pid_t& child : children) child = start_child(make_every_operation);
  for (const pid_t child : children) CHECK(succeeded(child));
}

TEST_CASE("a child that is forked during an operation's first use can use it") {
  for (int run = 0; run < 20; ++run)
    REQUIRE(passes_in_new_process("child: fork while another thread first makes the operations"));
}

TEST_CASE("a list of attention's parameters may end before the GPU's") {
  const kernels::Attention registered;
  const Jit jit = find_kernel("attention");
  const auto source_with = [&](auto... shared_bytes) {
    return jit(DType::bf16, 2, 2, 64, 0, false, 0, false, false, 0, 0, 0, 0, shared_bytes...).source("sm_90a");
  };
  CHECK(source_with() == source_with(GpuTraits{}.shared_bytes));
}

}  // namespace
}  // namespace tilejit::test
