// What the default configurations compile to on Hopper.
#include "kernels/example_rules.hpp"
#include "kernels/launches.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;

void check_registers(const std::string& log) {
  CAPTURE(log);
  CHECK_THAT(log, contains(" 0 bytes stack frame, 0 bytes spill stores") && !contains("(C75"));
  for (auto at = log.find(" bytes stack frame"); at != std::string::npos; at = log.find(" bytes stack frame", at + 1)) {
    CHECK(log.substr(at - 2, 2) == " 0");
  }
}

void check_quality(const Function& function) {
  const std::string source = function.source("sm_90a");
  CAPTURE(function.remarks("sm_90a"));
  CHECK(source.find("wgmma.mma_async") != std::string::npos);
  CHECK(source.find("cp.async.bulk.tensor") != std::string::npos);
  CHECK(source.find("_staged", source.find("out_tile")) == std::string::npos);  // a planner's scans come before
  check_registers(function.compile_log("sm_90a"));
}

/// Only its dtype and shape are looked at.
TensorView shaped(const Dims& shape, DType dtype = bf16) {
  return {nullptr, dtype, shape, Device::open("interpreter")};
}

TEST_CASE("attention neither stages, spills nor serialises") {
  const int size = GENERATE(64, 96, 128, 256);
  const TensorView x = shaped({2, 4, 1000, size}), packed = shaped({1000, 4, size}), starts = shaped({3}, i32);
  const kernels::Attention attention;
  CAPTURE(size);
  check_quality(attention.function({x, x, x, x}));
  check_quality(attention.function({x, x, x, x, shaped({2, 4, 1000}, f32)}, {.causal = true}));
  check_quality(attention.function({packed, packed, packed, packed, shaped({1000, 4}, f32), {{starts, starts}}},
                                   {.causal = true, .window = 300}));
}

TEST_CASE("attention with rules neither stages, spills nor serialises") {
  const TensorView x = shaped({2, 4, 1000, 128});
  check_quality(kernels::Attention("lean_soft_cap", soft_cap).function({x, x, x, x}, {.causal = true}));
  check_quality(kernels::Attention("lean_alibi", alibi).function({x, x, x, x}, {.causal = true}));
  check_quality(kernels::Attention("lean_documents", documents).function({x, x, x, x}));
}

TEST_CASE("decode neither stages, spills nor serialises") {
  const int size = GENERATE(64, 96, 128, 256);
  const int key_heads = GENERATE(8, 1);
  const TensorView q = shaped({2, 32, size}), pages = shaped({9, 16, key_heads, size});
  CAPTURE(size, key_heads);
  check_quality(kernels::PagedDecode().function(
      {q, pages, pages, shaped({2, 4}, i32), shaped({2}, i32), q, shaped({2, 32}, f32)}));
}

TEST_CASE("decode multiplies an fp8 cache on the tensor cores, whatever the group") {
  const int heads = GENERATE(8, 32, 64, 128);
  const TensorView q = shaped({2, heads, 128}), pages = shaped({9, 16, 8, 128}, e4m3), scale = shaped({8}, f32);
  CAPTURE(heads);
  check_quality(kernels::PagedAttention().function({.q = q,
                                                    .k = pages,
                                                    .v = pages.part(1024, e4m3, pages.shape(), pages.strides()),
                                                    .block_table = shaped({2, 4}, i32),
                                                    .lengths = shaped({2}, i32),
                                                    .out = q,
                                                    .k_scale = scale,
                                                    .v_scale = scale}));
}

TEST_CASE("attention's backward pass neither spills nor serialises") {
  const auto [key_heads, causal, deterministic] =
      GENERATE(table<int, bool, bool>({{8, false, false}, {2, true, false}, {2, true, true}}));
  const TensorView q = shaped({2, 8, 1000, 128}), k = shaped({2, key_heads, 1000, 128});
  CAPTURE(key_heads, causal, deterministic);
  const Function function = kernels::AttentionBackward().function({{q, k, k, q, shaped({2, 8, 1000}, f32)}, q, q, k, k},
                                                                  {{.causal = causal}, deterministic});
  check_registers(function.compile_log("sm_90a"));
}

TEST_CASE("paged attention neither stages, spills nor serialises") {
  const auto [heads, key_heads, size, value_size, window] = GENERATE(table<int, int, int, int, int>(
      {{32, 8, 128, 128, 0}, {64, 8, 64, 64, 128}, {16, 8, 256, 256, 1024}, {128, 1, 576, 512, 0}}));
  CAPTURE(size);
  const TensorView k = shaped({9, 64, key_heads, size});
  const TensorView v =
      value_size < size ? k.part(0, bf16, {9, 64, 1, value_size}, k.strides()) : shaped(k.shape(), bf16);
  const kernels::PagedAttentionArguments arguments{.q = shaped({100, heads, size}),
                                                   .k = k,
                                                   .v = v,
                                                   .block_table = shaped({2, 4}, i32),
                                                   .lengths = shaped({2}, i32),
                                                   .out = shaped({100, heads, value_size}),
                                                   .query_starts = shaped({3}, i32),
                                                   .plan = shaped({1, 8}, i32)};
  check_quality(kernels::PagedAttention().function(arguments, {.window = window}));
}

}  // namespace
}  // namespace tilejit::test
