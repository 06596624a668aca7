// Errors, tuning, and what the default configurations compile to.
#include <cmath>
#include <tilejit/kernels/rows.hpp>

#include "rows/host/plan.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using namespace kernels;

Array tensor(const Dims& shape, DType dtype = f16, const char* device = "interpreter") {
  return Device::open(device).empty(shape, dtype);
}

TEST_CASE("row operations refuse unsupported and inconsistent tensors") {
  const Array x = tensor({3, 8}), other = tensor({3, 9}), lone = tensor({}), empty = tensor({3, 0});
  const Array whole = tensor({3, 8}, i32), per_row = tensor({3}, f32), nine = tensor({9});
  CHECK_THROWS_WITH(Softmax()({whole, whole}), "softmax: the dtype of x is i32, but it must be f32, f16 or bf16.");
  CHECK_THROWS_WITH(Softmax()({lone, lone}), contains("the rank of x is 0"));
  CHECK_THROWS_WITH(Softmax()({empty, empty}), contains("the row length of x is 0"));
  CHECK_THROWS_WITH(Softmax()({x, nine}), contains("argument out"));
  CHECK_THROWS_WITH(Softmax()({x, tensor({4, 8})}), contains("argument out") && contains("rows"));
  CHECK_THROWS_WITH(RmsNorm()({x, x, nine}), contains("argument weight"));
  CHECK_THROWS_WITH(RmsNorm()({x, x, {}, {{other, x}}}), contains("argument addend"));
  CHECK_THROWS_WITH(RmsNorm()({x, x, {}, {{x, whole}}}), contains("argument sum"));
  CHECK_THROWS_WITH(LayerNorm()({.x = x, .out = x, .bias = nine}), contains("argument bias"));
  CHECK_THROWS_WITH(LayerNorm()({.x = x, .out = x, .mean = tensor({3})}), contains("argument mean"));
  CHECK_THROWS_WITH(LayerNorm()({.x = x, .out = x, .mean = per_row, .rstd = per_row}),
                    contains("mean is written and overlaps rstd"));
  CHECK_THROWS_WITH(RmsNormBackward()({x, tensor({4}, f32), x, x}), contains("argument rstd"));
  CHECK_THROWS_WITH(RmsNormBackward()({x, per_row, other, x}), contains("argument out_gradient"));
  CHECK_THROWS_WITH(LayerNormBackward()({x, per_row, per_row, x, x, {}, {}, nine}), contains("argument bias_gradient"));
}

TEST_CASE("row operations refuse bad options") {
  const Array x = tensor({3, 8}), older = tensor({3, 8}, f16, "sim:sm_80"), per_row = tensor({3}, f32);
  for (const float eps : {-1.0F, INFINITY, NAN}) {
    CHECK_THROWS_WITH(RmsNorm()({x, x}, {eps}), contains("rms_norm: eps is"));
    CHECK_THROWS_WITH(LayerNorm()({x, x}, {eps}), contains("layer_norm: eps is"));
  }
  const auto forward = [&](const RowTuning& tuning) { Softmax()({x, x}, {tuning}); };
  CHECK_THROWS_WITH(forward({.threads = 24}), contains("threads is 24"));
  CHECK_THROWS_WITH(forward({.rows = -1}), contains("rows is -1"));
  CHECK_THROWS_WITH(forward({.threads = 4, .rows = 3}), contains("threads x rows is 12"));
  CHECK_THROWS_WITH(forward({.threads = 512, .rows = 4}), contains("threads x rows is 2048"));
  CHECK_THROWS_WITH(forward({.cluster = 9}), contains("cluster is 9"));
  CHECK_THROWS_WITH(forward({.vector = 16}), contains("vector is 16"));
  CHECK_THROWS_WITH(forward({.storage = RowStorage{7}}), contains("storage is 7"));
  CHECK_THROWS_WITH(Softmax()({older, older}, {{.cluster = 2}}),
                    contains("cluster is 2, but it must be 1 before sm_90"));
  CHECK_THROWS_WITH(RmsNormBackward()({x, per_row, x, x}, {{.stages = -1}}), contains("stages is -1"));
  CHECK_THROWS_WITH(RmsNormBackward()({x, per_row, x, x}, {{.blocks = -1}}), contains("blocks is -1"));
}

TEST_CASE("the tuner's candidates for row operations all give the same results") {
  const Device device = Device::open("interpreter");
  std::vector<float> values(192);
  for (std::size_t n = 0; n < values.size(); ++n) values[n] = std::sin(static_cast<float>(n));
  const Array x = device.upload(values, {3, 64}, f32), out = tensor({3, 64}, f32), gradient = tensor({64}, f32);
  const Array per_row = device.upload(std::vector{0.5F, 1.0F, 2.0F}, {3}, f32);
  for (const TuneResult& result : {RmsNorm().tune({x, out}), LayerNorm().tune({x, out}), Softmax().tune({x, out}),
                                   RmsNormBackward().tune({x, per_row, x, out, {}, gradient}),
                                   LayerNormBackward().tune({x, per_row, per_row, x, out, {}, gradient})}) {
    CHECK(result.trials.size() > 4);
    for (const Trial& trial : result.trials) CHECK(trial.rejection.empty());
  }
}

TEST_CASE("the tuner's candidates are valid for rows of any length") {
  for (const std::string_view operation : {"rms_norm", "layer_norm", "softmax"}) {
    for (int length = 1; length < 300'000; length += length / 7 + 1) {
      CAPTURE(operation, length);
      CHECK_NOTHROW(forward_candidates({operation, bf16, length, {}}, 0));
    }
  }
}

TEST_CASE("odd rows take any cluster, however few threads that leaves each block") {
  for (const int length : {2049, 4095, 16391}) {
    for (int cluster = 1; cluster <= 8; ++cluster) {
      CAPTURE(length, cluster);
      const RowPlan plan = plan_forward({"layer_norm", bf16, length, {}}, {.cluster = cluster});
      CHECK(plan.cluster == cluster);
      CHECK(plan.threads * plan.rows % 32 == 0);
      CHECK(plan.pieces() * plan.width() >= length);
    }
  }
}

/// Every operation with all its arguments. Only dtypes and shapes are looked at.
std::vector<Function> functions_for(int length, DType dtype, const std::string& target) {
  const Device device = Device::open("sim:" + target);
  const TensorView x(nullptr, dtype, {2, length}, device);
  return {RmsNorm().function({x, x, x, {{x, x}}, x}), LayerNorm().function({x, x, x, x, x, x}),
          Softmax().function({x, x}), RmsNormBackward().function({x, x, x, x, x, x}),
          LayerNormBackward().function({x, x, x, x, x, x, x, x})};
}

void check_no_staging_or_spills(int length, DType dtype, const std::string& target = "sm_90a") {
  for (const Function& function : functions_for(length, dtype, target)) {
    const std::string log = function.compile_log(target);
    CAPTURE(length, log);
    CHECK(function.source(target).find("_staged") == std::string::npos);
    CHECK_THAT(log, contains(" 0 bytes stack frame") && !contains("cumulative stack size"));
  }
}

TEST_CASE("short rows neither stage nor spill") {
  check_no_staging_or_spills(128, f32);
  check_no_staging_or_spills(5120, bf16);
}

TEST_CASE("long rows neither stage nor spill") {
  check_no_staging_or_spills(65536, bf16);
  check_no_staging_or_spills(262144, bf16, "sm_80");
}

TEST_CASE("unaligned rows neither stage nor spill") {
  check_no_staging_or_spills(50257, f16);
  check_no_staging_or_spills(262143, f32);
}

TEST_CASE("aligned rows move 16 bytes at a time, and a cluster shares long ones") {
  for (const int length : {1024, 65536}) {
    for (const Function& function : functions_for(length, bf16, "sm_90a")) {
      const std::string source = function.source("sm_90a");
      CHECK_THAT(source, contains("st.global.v4.u32") && !contains("ld.global.nc.u16"));
      CHECK((source.find("__cluster_dims__(") != std::string::npos) == (length == 65536));
    }
  }
}

TEST_CASE("a backward call's workspace is at most twice its output in f32") {
  for (const auto& [rows, length] : {std::pair{1, 4096}, {200, 8}, {3, 100000}}) {
    const Array x = tensor({rows, length}), per_row = tensor({rows}, f32), per_column = tensor({length});
    const Array weight_gradient = tensor({length}), bias_gradient = tensor({length});
    const std::vector<Argument> all{x, per_row, per_row, x, x, per_column, weight_gradient, bias_gradient};
    const Function function =
        LayerNormBackward().function({x, per_row, per_row, x, x, per_column, weight_gradient, bias_gradient});
    const std::size_t rounding = 1024;
    CHECK(function.workspace_bytes(all) <= 2 * sizeof(float) * x.size() + rounding);
  }
}

}  // namespace
}  // namespace tilejit::test
