// The ready operations by name, from C++ and from C, and what they all have in common.
#include <tilejit/tilejit.h>

#include <tilejit/kernels/attention.hpp>
#include <tilejit/kernels/gemm.hpp>
#include <tilejit/kernels/rows.hpp>
#include <tilejit/tilejit.hpp>

#include "support/test.hpp"

namespace tilejit::test {
namespace {

using kernels::Operation;

struct SmallProduct {
  Array patterned(const Dims& shape) const {
    const Array array = device.empty(shape, DType::bf16);
    std::vector<float> values(static_cast<std::size_t>(array.size()));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 7) - 3;
    array.assign(values);
    return array;
  }

  std::vector<NamedValue> with(const std::vector<NamedValue>& more) const {
    std::vector<NamedValue> all{{"out", out}, {"b", b}, {"a", a}};
    all.insert(all.end(), more.begin(), more.end());
    return all;
  }

  std::vector<float> result_of(const PreparedLaunch& launch) const {
    out.assign(std::vector<float>(6 * 16, 99));
    launch();
    return out.download<float>();
  }

  Device device = Device::open(GENERATE(from_range(devices())));
  Array a = patterned({6, 32}), b = patterned({32, 16}), out = device.empty({6, 16}, DType::bf16);
};

std::string thrown_by(const std::function<void()>& call) try {
  call();
  return "";
} catch (const Error& error) {
  return error.what();
}

}  // namespace

TEST_CASE_METHOD(SmallProduct, "values by name give C++'s launch") {
  const Array bias = patterned({16});
  const PreparedLaunch typed = kernels::Gemm().prepare(
      {.a = a, .b = b, .out = out, .bias = bias},
      {.activation = kernels::GemmActivation::relu, .dynamic_m = true, .tuning = {.tile_m = 64, .splits = 2}});
  const PreparedLaunch named = Operation("gemm").prepare(
      with({{"splits", 2}, {"bias", bias}, {"activation", "relu"}, {"dynamic_m", true}, {"tile_m", 64}}));
  CHECK(named.function.source("sm_90a") == typed.function.source("sm_90a"));
  CHECK(named.workspace_bytes() > 0);
  CHECK(result_of(named) == result_of(typed));
}

TEST_CASE_METHOD(SmallProduct, "an operation with its own epilogue is found by its name, and takes extra arguments") {
  static const kernels::Gemm shifted(
      "shifted_gemm", [](const kernels::GemmExtents& /*extents*/) -> kernels::GemmEpilogue {
        const lang::Scalar factor("factor", lang::f32), shift("shift", lang::f32);
        return [=](const lang::Expr& value, const kernels::GemmPosition& /*at*/) { return value * factor + shift; };
      });
  CHECK(result_of(Operation("shifted_gemm").prepare(with({{"extra", 0}, {"extra", 5}}))) ==
        std::vector<float>(6 * 16, 5));
  CHECK(kernels::Gemm(find_kernel("shifted_gemm")).jit() == shifted.jit());
  CHECK_THROWS_WITH(kernels::Attention(shifted.jit()), contains("revision 2 of gemm, but this program calls revision"));
  CHECK_THROWS_WITH(Operation(Jit("plain", [] {})), contains("plain is no ready operation"));
}

TEST_CASE_METHOD(SmallProduct, "a wrong value by name is refused with its name") {
  const auto refusal = [&](const std::vector<NamedValue>& values, const char* name = "gemm") {
    return thrown_by([&] { Operation(name).prepare(values); });
  };
  CHECK(refusal({{"a", a}, {"out", out}}) == "gemm: argument b is missing.");
  CHECK(refusal(with({{"bias", 1}})) == "gemm: argument bias is 1, but must be a tensor.");
  CHECK(refusal(with({{"tf32", 2}})) == "gemm: option tf32 is 2, but must be true or false.");
  CHECK(refusal(with({{"stages", 2.5}})) == "gemm: option stages is 2.5, but must be an integer that fits in i32.");
  CHECK(refusal(with({{"activation", "swish"}})) ==
        "gemm: option activation is \"swish\", but must be one of none, relu, gelu, silu.");
  CHECK(refusal(with({{"a", a}})) == "gemm: a is given twice.");
  CHECK_THAT(refusal(with({{"tile", 1}})), contains("no argument or option named tile.") && contains("tile_m, tile_n"));
  CHECK(refusal({{"x", a}, {"out", a}, {"addend", a}}, "rms_norm") == "rms_norm: argument sum is missing.");
  CHECK_THAT(refusal({{"x", a}, {"out", a}, {"eps", 1e-60}}, "rms_norm"),
             contains("eps is 1e-60, but must be a number that"));
  CHECK_THAT(refusal({{"x", a}, {"out", a}, {"extra", 1}}, "rms_norm"), contains("no argument or option named extra"));
}

TEST_CASE_METHOD(SmallProduct, "leading dimensions are taken as rows") {
  const kernels::Gemm gemm;
  const TensorView tokens = a.view({2, 3, 32}, {96, 32, 1}), results = out.view({2, 3, 16}, {48, 16, 1});
  CHECK(result_of(gemm.prepare({tokens, b, results})) == result_of(gemm.prepare({a, b, out})));
  CHECK_THROWS_WITH(gemm({tokens, b, out.view({3, 2, 16}, {32, 16, 1})}),
                    "gemm: argument out has shape [3, 2, 16], but must have [2, 3, 16].");
  CHECK_THROWS_WITH(gemm({a.view({2, 3, 32}, {32, 64, 1}), b, results}), contains("a has strides [32, 64, 1]"));

  const Array x = patterned({2, 3, 16}), rstd = device.empty({2, 3}, DType::f32);
  CHECK(result_of(kernels::RmsNorm().prepare({.x = x, .out = results, .rstd = rstd})) ==
        result_of(kernels::RmsNorm().prepare({x.view({6, 16}, {16, 1}), out})));
}

TEST_CASE_METHOD(SmallProduct, "match_strides takes a column-major operand as its transpose") {
  const kernels::Gemm gemm;
  const Array weight = patterned({16, 32});
  const PreparedLaunch matched = gemm.prepare({a, weight.transposed(), out}, {.match_strides = true});
  CHECK(matched.function.source("sm_90a") == gemm.function({a, weight, out}, {.transpose_b = true}).source("sm_90a"));
  CHECK(result_of(matched) == result_of(gemm.prepare({a, weight.transposed(), out})));
  CHECK_THROWS_WITH(gemm({a, patterned({16, 24}).transposed(), out}, {.match_strides = true}),
                    contains("b has shape [24, 16], but must have [32, 16]"));
}

TEST_CASE_METHOD(SmallProduct, "C launches an operation, and gets C++'s messages") {
  const auto described = [&](const TensorView& view) {
    return tilejit_tensor{
        view.device().name().c_str(), name_of(view.dtype()).data(), view.data(), view.shape().begin(), nullptr, 2, 0};
  };
  tilejit_operation* gemm = nullptr;
  REQUIRE(tilejit_operation_create("gemm", &gemm) == TILEJIT_OK);
  const tilejit_tensor left = described(a), result = described(out);
  tilejit_tensor right = described(b);
  const tilejit_named_value values[] = {{"a", {TILEJIT_TENSOR, {.tensor = &left}}},
                                        {"b", {TILEJIT_TENSOR, {.tensor = &right}}},
                                        {"out", {TILEJIT_TENSOR, {.tensor = &result}}},
                                        {"splits", {TILEJIT_INTEGER, {.integer = 2}}}};
  std::size_t bytes = 0;
  REQUIRE(tilejit_operation_workspace_bytes(gemm, values, 4, nullptr, &bytes) == TILEJIT_OK);
  const Array workspace = device.empty({bytes}, DType::u8);
  CHECK(tilejit_operation_launch_with_workspace(gemm, values, 4, nullptr, nullptr, 0) == TILEJIT_WORKSPACE_TOO_SMALL);
  REQUIRE(tilejit_operation_launch_with_workspace(gemm, values, 4, nullptr, workspace.data(), bytes) == TILEJIT_OK);
  const std::vector<float> from_c = out.download<float>();
  CHECK(from_c == result_of(kernels::Gemm().prepare({a, b, out})));

  for (const Array& wrong : {patterned({24, 16}), device.empty({32, 16}, DType::f16),
                             Device::open("sim:sm_86").empty({32, 16}, DType::bf16)}) {
    right = described(wrong);
    REQUIRE(tilejit_operation_launch(gemm, values, 3, nullptr) == TILEJIT_ERROR);
    CHECK(tilejit_last_error() == thrown_by([&] { kernels::Gemm()({a, wrong, out}); }));
    CHECK_THAT(tilejit_last_error(), contains(" b is ") || contains(" b has "));
  }
  tilejit_operation_destroy(gemm);
}

// A program without the compiler takes a bundle's code on the strength of the revision alone.
TEST_CASE("an operation whose parameters change gets a new revision") {
  const auto [name, revision, count, last] = GENERATE(table<std::string, int, std::size_t, std::string>({
      {"activate", 1, 3, "up"},
      {"activate_backward", 1, 3, "up"},
      {"attention", 2, 24, "mask_heads"},
      {"attention_backward", 1, 22, "sink_gradient"},
      {"combine", 1, 5, "residual"},
      {"gemm", 2, 39, "norm_dtype"},
      {"grouped_gemm_backward", 1, 3, "K"},
      {"layer_norm", 2, 15, "row_dims"},
      {"layer_norm_backward", 2, 15, "row_dims"},
      {"log_probs", 1, 3, "top"},
      {"moe", 1, 34, "shared_bytes"},
      {"pack_weights", 1, 10, "version"},
      {"paged_attention", 1, 26, "plan"},
      {"paged_decode", 2, 11, "shared_bytes"},
      {"plan_attention", 1, 24, "capability"},
      {"quantize", 1, 12, "power_of_two_scales"},
      {"quantized_gemm", 1, 40, "norm_dtype"},
      {"rms_norm", 3, 17, "row_dims"},
      {"rms_norm_backward", 2, 14, "row_dims"},
      {"rope_and_append", 1, 16, "inverse"},
      {"route", 1, 9, "group_top"},
      {"sample_tokens", 1, 16, "accepted"},
      {"softmax", 1, 9, "storage"},
      {"sort_by_expert", 1, 4, "in_one_block"},
  }));
  kernels::register_all();
  const Jit jit = find_kernel(name);
  CHECK(jit.interface() == KernelInterface{name, revision});
  CHECK(jit.parameter_names().size() == count);
  CHECK(jit.parameter_names().back() == last);
}

}  // namespace tilejit::test
