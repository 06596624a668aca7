#pragma once
#include <array>
#include <tilejit/parameter_struct.hpp>

#include "gemm/host/problem.hpp"
#include "weights/host/parameters.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(GemmArguments, a, b, out, bias, residual, a_scale, b_scale, up, up_bias, up_scale, group_sizes, extra,
               a_rows, out_rows, out_scale, normed, norm_weight);
TILEJIT_FIELDS(GemmTuning, tile_m, tile_n, tile_k, stages, splits, cluster_m, cluster_n, teams, schedule);
TILEJIT_FIELDS(GemmOptions, transpose_a, transpose_b, activation, scaling, dynamic_m, tf32, fast_sums, tuning,
               background, match_strides, constant_weights, batch_invariant, power_of_two_scales, dynamic_k, eps);
TILEJIT_FIELDS(QuantizedGemmOptions, quantization, activation, dynamic_m, constant_weights, batch_invariant,
               power_of_two_scales, tuning, eps);

constexpr std::array<std::string_view, 3> names_of(GemmForm /*any*/) { return {"plain", "batched", "grouped"}; }
constexpr std::array<std::string_view, 4> names_of(GemmScaling /*any*/) { return {"none", "tensor", "row", "block"}; }
constexpr std::array<std::string_view, 4> names_of(GemmActivation /*any*/) { return {"none", "relu", "gelu", "silu"}; }
constexpr std::array<std::string_view, 4> names_of(GemmSchedule /*any*/) {
  return {"by_model", "tiles", "stream_k", "sliced_k"};
}

struct GemmChoices {
  GemmProblem problem;
  GpuTraits gpu;
  GemmTuning tuning;
};

/// Fills in what the parameters only imply, and gives a fallback the extents that its tuning is chosen for.
GemmChoices resolved(GemmChoices choices, bool is_packed);

template <class Ready>
struct GemmParametersOf : GemmChoices {
  using Operation = Ready;
  static constexpr bool is_packed = std::same_as<Ready, QuantizedGemm>;
  static constexpr KernelInterface interface {
    Ready::name, is_packed ? 1 : 2
  };

  /// The defaults are what a call with no options and no optional arguments passes.
  static void list(auto& self, auto&& parameter) {
    auto& [problem, gpu, tuning] = self;
    parameter(problem.a_dtype, "dtype", DType::bf16);
    if (!is_packed) parameter(problem.b_dtype, "b_dtype", Like{"dtype"});
    parameter(problem.out_dtype, "out_dtype", Like{"dtype"});
    parameter(problem.m, "M", InBucketsIf{"dynamic_m", is_packed ? packed_m_buckets : m_buckets});
    parameter(problem.n, "N");
    parameter(problem.k, "K");
    parameter(problem.dynamic_m, "dynamic_m", false);
    parameter(problem.form, "form", GemmForm::plain);
    parameter(problem.batch, "batch", 1);
    if (is_packed) {
      list_quantization(problem.quantization, parameter);
    } else {
      parameter(problem.transpose_a, "transpose_a", false);
      parameter(problem.transpose_b, "transpose_b", false);
      parameter(problem.scaling, "scaling", GemmScaling::none);
    }
    parameter(problem.bias, "bias", false);
    parameter(problem.bias_dtype, "bias_dtype", Like{"out_dtype"});
    parameter(problem.activation, "activation", GemmActivation::none);
    parameter(problem.gated, "up", false);
    parameter(problem.residual, "residual", false);
    if (!is_packed) {
      parameter(problem.tf32, "tf32", false);
      parameter(problem.fast_sums, "fast_sums", false);
    }
    parameter(gpu.capability, "capability", &GpuTraits::capability);
    parameter(gpu.sm_count, "sm_count", &GpuTraits::sm_count, ContextLimit::sm_count);
    parameter(gpu.shared_bytes, "shared_bytes", &GpuTraits::shared_bytes);
    parameter(tuning.tile_m, "tile_m", 0);
    parameter(tuning.tile_n, "tile_n", 0);
    parameter(tuning.tile_k, "tile_k", 0);
    parameter(tuning.stages, "stages", 0);
    parameter(tuning.splits, "splits", 0);
    parameter(tuning.cluster_m, "cluster_m", 0, ContextLimit::cluster);
    parameter(tuning.cluster_n, "cluster_n", 0, ContextLimit::cluster);
    parameter(tuning.teams, "teams", 0);
    parameter(tuning.schedule, "schedule", GemmSchedule::by_model);
    parameter(problem.gathers, "a_rows", false);
    parameter(problem.scatters, "out_rows", false);
    parameter(problem.out_scaling, "out_scaling", OutScaling::none);
    parameter(problem.power_of_two_scales, "power_of_two_scales", false);
    parameter(problem.constant_weights, "constant_weights", false);
    parameter(problem.batch_invariant, "batch_invariant", false);
    parameter(problem.normalizes, "normed", false);
    parameter(problem.norm_dtype, "norm_dtype", Like{"out_dtype"});
  }

  void check(std::string_view operation) const { check_problem(operation, resolved(*this, is_packed).problem); }
};

using GemmParameters = GemmParametersOf<Gemm>;
using QuantizedGemmParameters = GemmParametersOf<QuantizedGemm>;

}  // namespace tilejit::kernels
