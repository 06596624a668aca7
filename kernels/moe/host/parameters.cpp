#include "moe/host/parameters.hpp"

namespace tilejit::kernels {
namespace {

void check_counts(std::string_view operation, int experts, int top_k) {
  require(experts > 0 && experts <= most_experts, operation, "the number of experts", experts, "from 1 to 1024");
  require(top_k > 0 && top_k <= most_choices, operation, "top_k", top_k, "from 1 to 64");
}

}  // namespace

void Router::check(std::string_view operation, int top_k) const {
  check_counts(operation, experts, top_k);
  require(is_wide_float(dtype), operation, "the dtype of logits", dtype, "f16, bf16 or f32");
  require(scoring <= RouteScoring::sigmoid, operation, "scoring", static_cast<int>(scoring),
          "0 (softmax) or 1 (sigmoid)");
  require(groups > 0 && experts % groups == 0, operation, "groups", groups, "a divisor of the number of experts");
  require(top_groups > 0 && top_groups <= groups, operation, "top_groups", top_groups, "from 1 to groups");
  require(top_groups == groups || (group_top > 0 && group_top <= experts / groups), operation, "group_top", group_top,
          "from 1 to the size of a group");
  require(top_k <= experts / groups * top_groups, operation, "top_k", top_k,
          "at most the number of experts that a token can choose from");
}

void SortByExpertParameters::check(std::string_view operation) const {
  check_counts(operation, experts, top_k);
  require(is_index(id_dtype), operation, "the dtype of experts", id_dtype, "i32 or i64");
}

void CombineParameters::check(std::string_view operation) const {
  check_counts(operation, 1, top_k);
  require(is_wide_float(dtype), operation, "the dtype of x", dtype, "f16, bf16 or f32");
  require(is_wide_float(weight_dtype), operation, "the dtype of weights", weight_dtype, "f16, bf16 or f32");
  require(length >= 0 && length <= 1 << 30, operation, "N", length, "from 0 to 2^30");
}

std::vector<int> token_buckets() {
  std::vector<int> buckets;
  for (int tokens = 1; tokens <= 16384; tokens *= 2) buckets.push_back(tokens);
  return buckets;
}

void MoeParameters::check(std::string_view operation) const {
  require(is_half(dtype), operation, "the dtype of x", dtype, "f16 or bf16");
  sort().check(operation);
  combine().check(operation);
  if (routes()) router.check(operation, top_k);
  require(tokens >= 0 && tokens <= (1 << 30) / top_k, operation, "the number of tokens", tokens,
          "from 0 to 2^30 / top_k");
  require(hidden > 0 && width > 0, operation, hidden > 0 ? "width" : "hidden", std::min(hidden, width), "positive");
  require(!block_fp8 || quantization.format == WeightFormat::none, operation, "block_fp8", block_fp8,
          "false with a format");
  check_problem(operation, up_gemm());
  check_problem(operation, down_gemm());
}

GemmProblem MoeParameters::down_gemm() const {
  const bool is_packed = quantization.format != WeightFormat::none;
  const DType operands = block_fp8 ? DType::e4m3 : dtype;
  return {.a_dtype = operands,
          .b_dtype = operands,
          .out_dtype = dtype,
          .m = static_cast<int>(
              lang::ceildiv(std::int64_t{std::max(tokens, 1)} * top_k * experts, std::max(router.experts, experts))),
          .n = hidden,
          .k = width,
          .form = GemmForm::grouped,
          .batch = experts,
          .transpose_b = true,
          .scaling = block_fp8 ? GemmScaling::block : GemmScaling::none,
          .bias = bias,
          .bias_dtype = bias_dtype,
          .quantization = is_packed ? completed(Moe::name, quantization) : Quantization{}};
}

GemmProblem MoeParameters::up_gemm() const {
  GemmProblem product = down_gemm();
  std::swap(product.n, product.k);
  product.activation = activation;
  product.gated = gated;
  // TMA feeds the tensor cores better than a gather does, and beside such wide experts a copy of the rows is cheap.
  constexpr int wide = 4096, rows_each = 256;
  product.gathers = block_fp8 || quantization.act_order || width < wide || product.m / experts < rows_each;
  product.power_of_two_scales = power_of_two_scales;
  if (block_fp8) {
    product.out_dtype = DType::e4m3;
    product.out_scaling = OutScaling::block;
  }
  return product;
}

}  // namespace tilejit::kernels
