#include <tilejit/kernels/gemm.hpp>

#include "gemm/host/candidates.hpp"
#include "gemm/host/parameters.hpp"
#include "host/checks.hpp"
#include "host/merged_rows.hpp"

namespace tilejit::kernels {
namespace {

constexpr int usual_arguments = 12;

/// In the order of `GemmOperands`.
std::vector<Argument> launch_arguments(std::string_view operation, const GemmProblem& problem,
                                       const GemmArguments& arguments, float eps) {
  const auto& [a, b, out, bias, residual, a_scale, b_scale, up, up_bias, up_scale, group_sizes, extra, a_rows, out_rows,
               out_scale, normed, norm_weight] = arguments;
  std::vector<Argument> all;
  all.reserve(usual_arguments);
  add_present(all, a, a_scale);
  add_weight(operation, problem, {"b", b, b_scale, bias}, all);
  if (up) add_weight(operation, problem, {"up", *up, up_scale, up_bias}, all);
  add_present(all, residual, group_sizes, a_rows, out_rows, out, out_scale);
  if (normed) add_present(all, normed, norm_weight, checked_eps(operation, eps));
  all.insert(all.end(), extra.begin(), extra.end());
  return all;
}

bool has_rows_to_merge(const GemmArguments& arguments, const GemmOptions& options) {
  const int rank = arguments.a.shape().size();
  return rank != 2 && rank > 0 && arguments.b.shape().size() == 2 && !arguments.group_sizes && !options.transpose_a &&
         !arguments.a_rows && !arguments.out_rows;
}

void merge_rows(std::string_view operation, GemmArguments& arguments, const GemmOptions& options) {
  const MergedRows rows(operation, arguments.a);
  const std::int64_t n = arguments.b.shape()[options.transpose_b ? 0 : 1];
  arguments.a = rows.matrix("a", arguments.a);
  if (arguments.out_scale)
    arguments.out_scale =
        rows.scales(*arguments.out_scale, out_scaling_of(operation, arguments.out, arguments.out_scale), n);
  arguments.out = rows.matrix("out", arguments.out, n);
  if (arguments.residual) arguments.residual = rows.matrix("residual", *arguments.residual, n);
  if (arguments.normed) arguments.normed = rows.matrix("normed", *arguments.normed, n);
}

bool is_column_major(const TensorView& view) {
  const int rank = view.shape().size();
  return rank >= 2 && view.strides()[rank - 2] == 1 && view.strides()[rank - 1] != 1;
}

/// Leaves operands that don't fit together as they are, so that the error shows the caller's own shapes.
void match_strides(GemmArguments& arguments, GemmOptions& options) {
  const Dims &a = arguments.a.shape(), &b = arguments.b.shape();
  if (a.size() < 2 || b.size() < 2 || (arguments.up && arguments.up->shape() != b)) return;
  if (a.size() == 3 && b.size() == 3 && a[0] != b[0]) return;
  if (a[a.size() - (options.transpose_a ? 2 : 1)] != b[b.size() - (options.transpose_b ? 1 : 2)]) return;
  if (is_column_major(arguments.a) && !arguments.a_rows) {
    arguments.a = arguments.a.transposed();
    options.transpose_a = !options.transpose_a;
  }
  if (is_column_major(arguments.b)) {
    arguments.b = arguments.b.transposed();
    if (arguments.up) arguments.up = arguments.up->transposed();
    options.transpose_b = !options.transpose_b;
  }
}

struct GemmCall {
  GemmChoices choices;
  std::vector<Argument> arguments;
};

GemmCall plain_call(std::string_view operation, const GemmArguments& arguments, const GemmOptions& options,
                    const Quantization& quantization) {
  const GemmProblem problem = problem_of(operation, arguments, options, quantization);
  GemmCall call{{problem, arguments.a.device().traits(), options.tuning},
                launch_arguments(operation, problem, arguments, options.eps)};
  if (options.dynamic_k) call.choices.problem.k = any_extent;
  return call;
}

GemmCall call_of(std::string_view operation, const GemmArguments& given, const GemmOptions& asked,
                 const Quantization& quantization = {}) {
  const bool merges = has_rows_to_merge(given, asked);
  if (!merges && !asked.match_strides) return plain_call(operation, given, asked, quantization);
  GemmArguments arguments = given;
  GemmOptions options = asked;
  if (merges) merge_rows(operation, arguments, options);
  if (options.match_strides) match_strides(arguments, options);
  return plain_call(operation, arguments, options, quantization);
}

/// The parameters hold the quantization as it was given, which is how a manifest has it too.
GemmCall call_of(std::string_view operation, const GemmArguments& arguments, const QuantizedGemmOptions& options) {
  GemmCall call = call_of(operation, arguments,
                          {.transpose_b = true,
                           .activation = options.activation,
                           .dynamic_m = options.dynamic_m,
                           .tuning = options.tuning,
                           .constant_weights = options.constant_weights,
                           .batch_invariant = options.batch_invariant,
                           .power_of_two_scales = options.power_of_two_scales,
                           .eps = options.eps},
                          completed(operation, options.quantization));
  call.choices.problem.quantization = options.quantization;
  return call;
}

GemmParameters fallback_for(GemmParameters parameters) {
  GemmProblem& any = parameters.problem;
  any.m = any.n = any.k = any_extent;
  any.dynamic_m = false;
  if (any.form == GemmForm::batched) any.batch = 1;
  parameters.tuning = {};
  return parameters;
}

template <class Parameters>
TuneResult tune_call(const Jit& jit, const GemmCall& call, const TuneOptions& how) {
  const auto& [given, gpu, fixed] = call.choices;
  Parameters{call.choices}.check(jit.name());
  GemmProblem problem = resolved(call.choices, Parameters::is_packed).problem.before_token_scales();
  problem.own_epilogue = jit.name() != Parameters::interface.name;
  std::vector<GemmTuning> tunings = varied_best(ranked_tunings(jit.name(), problem, gpu, fixed));
  tunings.front() = fixed;  // the same code, under the parameters that calls look the winner up by

  std::vector<Candidate> candidates;
  for (const GemmTuning& tuning : tunings) candidates.push_back(candidate_of(Parameters{{given, gpu, tuning}}));
  return tilejit::tune(jit, candidates, call.arguments, how);
}

}  // namespace

GemmChoices resolved(GemmChoices choices, bool is_packed) {
  constexpr int typical_extent = 1024, typical_tokens = 4096;
  GemmProblem& problem = choices.problem;
  if (is_packed) {
    problem.quantization = completed(QuantizedGemm::name, problem.quantization);
    problem.b_dtype = problem.a_dtype;
    problem.transpose_b = true;
  } else if (problem.m == any_extent && problem.n == any_extent && problem.k == any_extent) {
    problem.any_shape = problem.any_k = true;
    problem.m = problem.n = problem.k = typical_extent;
    GemmTuning& fixed = choices.tuning;
    fixed.splits = fixed.cluster_m = fixed.cluster_n = fixed.teams = 1;  // These would suit only some shapes.
  } else if (problem.k == any_extent) {
    require(is_wide_float(problem.a_dtype), Gemm::name, "with dynamic_k, the dtype of a", problem.a_dtype,
            "f16, bf16 or f32");
    require(choices.tuning.splits <= 1, Gemm::name, "with dynamic_k, splits", choices.tuning.splits, "0 or 1");
    problem.any_k = true;
    problem.k = typical_tokens;
    choices.tuning.splits = 1;
  }
  return choices;
}

PreparedLaunch Gemm::prepare(const GemmArguments& arguments, const GemmOptions& options) const {
  auto [choices, list] = call_of(jit().name(), arguments, options);
  const GemmParameters parameters{choices};
  // The fallback would keep its sums in i32.
  if (!options.background || parameters.problem.outgrows_i32())
    return {specialize(jit(), parameters).tuned(), std::move(list)};

  parameters.check(jit().name());
  const GemmParameters fallback = fallback_for(parameters);
  fallback.check(jit().name());
  const Jit unstalled = with_fallback(jit(), fallback);
  return {specialize(unstalled, parameters).tuned(), std::move(list)};
}

TuneResult Gemm::tune(const GemmArguments& arguments, const GemmOptions& options, const TuneOptions& how) const {
  return tune_call<GemmParameters>(jit(), call_of(jit().name(), arguments, options), how);
}

PreparedLaunch QuantizedGemm::prepare(const GemmArguments& arguments, const QuantizedGemmOptions& options) const {
  auto [choices, list] = call_of(jit().name(), arguments, options);
  return {specialize(jit(), QuantizedGemmParameters{choices}).tuned(), std::move(list)};
}

TuneResult QuantizedGemm::tune(const GemmArguments& arguments, const QuantizedGemmOptions& options,
                               const TuneOptions& how) const {
  return tune_call<QuantizedGemmParameters>(jit(), call_of(jit().name(), arguments, options), how);
}

}  // namespace tilejit::kernels
