// The defaults on GPUs with less shared memory, or another number of SMs, than an H100.

#include "kernels/launches.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;

TEST_CASE("attention and decode run with their default tiles in 99 KB of shared memory") {
  const Device device = Device::open("sim:sm_86");
  const int size = GENERATE(64, 96, 128, 256);
  CAPTURE(size);
  Problem prefill({{70, 100}}, size);
  prefill.causal = true;
  check_results(prefill, run_batched(device, prefill));
  const Problem step({{1, 70}}, size, 2, 1);
  const PagedCache cache(device, step, 16, 5);
  kernels::PagedDecode()(cache.arguments());
  check_results(step, cache.results());
}

TEST_CASE("attention and decode fit every target, in every form") {
  const std::string target = GENERATE("sm_80", "sm_86", "sm_89", "sm_120");
  const int size = GENERATE(64, 96, 128, 256);
  CAPTURE(target, size);
  static const kernels::AttentionRules rules{.mask = [](const kernels::ScorePosition& at) { return at.key != 5; }};
  static const kernels::Attention masked("fitting_mask", rules);
  static const kernels::PagedDecode masked_decode("fitting_mask_decode", rules);
  const auto view = [&](const Dims& shape, DType dtype = bf16) {
    return TensorView(nullptr, dtype, shape, Device::open("sim:" + target));
  };
  const TensorView many = view({1, 1, 500, size}), few = view({1, 1, 5, size}), packed = view({500, 1, size});
  const TensorView starts = view({2}, i32), pages = view({9, 64, 1, size});
  for (const Function& function :
       {kernels::Attention().function({many, many, many, many}), kernels::Attention().function({few, many, many, few}),
        masked.function({packed, packed, packed, packed, {}, {{starts, starts}}}, {.causal = true})}) {
    for (const std::string& remark : function.remarks(target)) CHECK_THAT(remark, !contains("shared memory holds"));
  }
  for (const int group : {4, 32, 64}) {
    const TensorView q = view({2, group, size});
    CHECK_NOTHROW(masked_decode.function({q, pages, pages, view({2, 4}, i32), starts, q}).source(target));
  }
}

}  // namespace
}  // namespace tilejit::test
