#pragma once
#include <tilejit/kernels/moe.hpp>

#include "gemm/host/parameters.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(RouteOptions, scoring, renormalize, scale, groups, top_groups, group_top);
TILEJIT_FIELDS(RouteArguments, logits, experts, weights, router_bias);
TILEJIT_FIELDS(SortByExpertArguments, experts, group_sizes, rows, places);
TILEJIT_FIELDS(SortByExpertOptions, first_expert);
TILEJIT_FIELDS(CombineArguments, x, places, weights, out, residual);
TILEJIT_FIELDS(MoeArguments, x, gate, down, out, up, logits, router_bias, experts, weights, gate_bias, up_bias,
               down_bias, gate_scale, up_scale, down_scale, residual);
TILEJIT_FIELDS(MoeOptions, top_k, routing, activation, quantization, first_expert, power_of_two_scales, dynamic_tokens);

constexpr std::array<std::string_view, 2> names_of(RouteScoring /*any*/) { return {"softmax", "sigmoid"}; }

inline constexpr int most_experts = 1024, most_choices = 64;

/// How logits become choices.
struct Router {
  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "logits_dtype", DType::bf16);
    parameter(self.bias, "router_bias", false);
    parameter(self.scoring, "scoring", RouteScoring::softmax);
    parameter(self.renormalize, "renormalize", true);
    parameter(self.groups, "groups", 1);
    parameter(self.top_groups, "top_groups", 1);
    parameter(self.group_top, "group_top", 2);
  }
  void check(std::string_view operation, int top_k) const;

  int experts = 0;
  DType dtype = DType::bf16;
  bool bias = false;
  RouteScoring scoring = RouteScoring::softmax;
  bool renormalize = true;
  int groups = 1, top_groups = 1, group_top = 2;
};

struct RouteParameters {
  using Operation = Route;
  static constexpr KernelInterface interface {
    Route::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    parameter(self.router.experts, "experts");
    parameter(self.top_k, "top_k");
    Router::list(self.router, parameter);
  }
  void check(std::string_view operation) const { router.check(operation, top_k); }

  Router router;
  int top_k;
};

struct SortByExpertParameters {
  using Operation = SortByExpert;
  static constexpr KernelInterface interface {
    SortByExpert::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    parameter(self.experts, "experts");
    parameter(self.top_k, "top_k");
    parameter(self.id_dtype, "id_dtype", DType::i32);
    parameter(self.in_one_block, "in_one_block", EachOf{false, true});
  }
  void check(std::string_view operation) const;

  int experts, top_k;
  DType id_dtype;
  bool in_one_block;  ///< Faster for few choices, and right for any number.
};

/// Whether one block should sort so many.
constexpr bool are_few_choices(std::int64_t count) { return count <= 512; }

struct CombineParameters {
  using Operation = Combine;
  static constexpr KernelInterface interface {
    Combine::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.length, "N");
    parameter(self.top_k, "top_k");
    parameter(self.weight_dtype, "weight_dtype", DType::f32);
    parameter(self.residual, "residual", false);
  }
  void check(std::string_view operation) const;

  DType dtype;
  int length, top_k;
  DType weight_dtype;
  bool residual;
};

std::vector<int> token_buckets();

struct MoeParameters {
  using Operation = Moe;
  static constexpr KernelInterface interface {
    Moe::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.tokens, "tokens", InBucketsIf{"dynamic_tokens", token_buckets});
    parameter(self.hidden, "hidden");
    parameter(self.width, "width");
    parameter(self.experts, "experts");
    parameter(self.top_k, "top_k");
    parameter(self.dynamic_tokens, "dynamic_tokens", true);
    parameter(self.router.experts, "routed_experts", Like{"experts"});
    Router::list(self.router, parameter);
    parameter(self.id_dtype, "id_dtype", DType::i32);
    parameter(self.weight_dtype, "weight_dtype", DType::f32);
    parameter(self.activation, "activation", GemmActivation::silu);
    parameter(self.gated, "up", true);
    parameter(self.bias, "bias", false);
    parameter(self.bias_dtype, "bias_dtype", Like{"dtype"});
    parameter(self.residual, "residual", false);
    parameter(self.block_fp8, "block_fp8", false);
    parameter(self.power_of_two_scales, "power_of_two_scales", false);
    list_quantization(self.quantization, parameter);
    parameter(self.gpu.capability, "capability", &GpuTraits::capability);
    parameter(self.gpu.sm_count, "sm_count", &GpuTraits::sm_count, ContextLimit::sm_count);
    parameter(self.gpu.shared_bytes, "shared_bytes", &GpuTraits::shared_bytes);
  }
  void check(std::string_view operation) const;

  bool routes() const { return router.experts != 0; }
  /// The two grouped GEMMs, with as many rows as the local experts can expect.
  GemmProblem up_gemm() const;
  GemmProblem down_gemm() const;
  SortByExpertParameters sort() const {
    return {experts, top_k, id_dtype, are_few_choices(std::int64_t{tokens} * top_k)};
  }
  CombineParameters combine() const { return {dtype, hidden, top_k, weight_dtype, residual}; }

  DType dtype;
  int tokens, hidden, width, experts, top_k;
  bool dynamic_tokens;
  Router router;  ///< Has no experts where the caller has chosen.
  DType id_dtype, weight_dtype;
  GemmActivation activation;
  bool gated, bias;
  DType bias_dtype;
  bool residual, block_fp8, power_of_two_scales;
  Quantization quantization;
  GpuTraits gpu;
};

}  // namespace tilejit::kernels
