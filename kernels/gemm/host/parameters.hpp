#pragma once
#include <array>
#include <tilejit/parameter_struct.hpp>

#include "gemm/host/problem.hpp"
#include "host/fields.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(GemmArguments, a, b, out, bias, residual, a_scale, b_scale, up, up_bias, up_scale, group_sizes, extra);
TILEJIT_FIELDS(GemmTuning, tile_m, tile_n, tile_k, stages, splits, cluster_m, cluster_n, teams);
TILEJIT_FIELDS(GemmOptions, transpose_a, transpose_b, activation, scaling, dynamic_m, tf32, fast_sums, tuning,
               background, match_strides);

constexpr std::array<std::string_view, 3> names_of(GemmForm /*any*/) { return {"plain", "batched", "grouped"}; }
constexpr std::array<std::string_view, 4> names_of(GemmScaling /*any*/) { return {"none", "tensor", "row", "block"}; }
constexpr std::array<std::string_view, 4> names_of(GemmActivation /*any*/) { return {"none", "relu", "gelu", "silu"}; }

struct GemmParameters {
  using Operation = Gemm;
  static constexpr KernelInterface interface {
    Gemm::name, 1
  };

  /// The defaults are what a call with no options and no optional arguments passes.
  static void list(auto& self, auto&& parameter) {
    auto& [problem, gpu, tuning] = self;
    parameter(problem.a_dtype, "dtype", DType::bf16);
    parameter(problem.b_dtype, "b_dtype", Like{"dtype"});
    parameter(problem.out_dtype, "out_dtype", Like{"dtype"});
    parameter(problem.m, "M", InBucketsIf{"dynamic_m", m_buckets});
    parameter(problem.n, "N");
    parameter(problem.k, "K");
    parameter(problem.dynamic_m, "dynamic_m", false);
    parameter(problem.form, "form", GemmForm::plain);
    parameter(problem.batch, "batch", 1);
    parameter(problem.transpose_a, "transpose_a", false);
    parameter(problem.transpose_b, "transpose_b", false);
    parameter(problem.scaling, "scaling", GemmScaling::none);
    parameter(problem.bias, "bias", false);
    parameter(problem.bias_dtype, "bias_dtype", Like{"out_dtype"});
    parameter(problem.activation, "activation", GemmActivation::none);
    parameter(problem.gated, "up", false);
    parameter(problem.residual, "residual", false);
    parameter(problem.tf32, "tf32", false);
    parameter(problem.fast_sums, "fast_sums", false);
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
  }

  void check(std::string_view operation) const { check_problem(operation, resolved().problem); }
  /// Gives a fallback the extents that its tuning is chosen for.
  GemmParameters resolved() const;

  GemmProblem problem;
  GpuTraits gpu;
  GemmTuning tuning;
};

}  // namespace tilejit::kernels
