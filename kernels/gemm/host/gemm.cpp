#include <tilejit/kernels/gemm.hpp>

#include "gemm/host/candidates.hpp"
#include "gemm/host/parameters.hpp"
#include "host/checks.hpp"
#include "host/merged_rows.hpp"

namespace tilejit::kernels {
namespace {

/// In the order of `GemmOperands`.
std::vector<Argument> launch_arguments(const GemmArguments& arguments) {
  const auto& [a, b, out, bias, residual, a_scale, b_scale, up, up_bias, up_scale, group_sizes, extra] = arguments;
  std::vector<Argument> all = present(a, a_scale, b, b_scale, bias, up, up_scale, up_bias, residual, group_sizes, out);
  all.insert(all.end(), extra.begin(), extra.end());
  return all;
}

bool has_rows_to_merge(const GemmArguments& arguments, const GemmOptions& options) {
  const int rank = arguments.a.shape().size();
  return rank != 2 && rank > 0 && arguments.b.shape().size() == 2 && !arguments.group_sizes && !options.transpose_a;
}

void merge_rows(std::string_view operation, GemmArguments& arguments, const GemmOptions& options) {
  const MergedRows rows(operation, arguments.a);
  const std::int64_t n = arguments.b.shape()[options.transpose_b ? 0 : 1];
  arguments.a = rows.matrix("a", arguments.a);
  arguments.out = rows.matrix("out", arguments.out, n);
  if (arguments.residual) arguments.residual = rows.matrix("residual", *arguments.residual, n);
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
  if (is_column_major(arguments.a)) {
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
  GemmParameters parameters;
  std::vector<Argument> arguments;
};

GemmCall plain_call(std::string_view operation, const GemmArguments& arguments, const GemmOptions& options) {
  return {{problem_of(operation, arguments, options), arguments.a.device().traits(), options.tuning},
          launch_arguments(arguments)};
}

GemmCall call_of(std::string_view operation, const GemmArguments& given, const GemmOptions& asked) {
  const bool merges = has_rows_to_merge(given, asked);
  if (!merges && !asked.match_strides) return plain_call(operation, given, asked);
  GemmArguments arguments = given;
  GemmOptions options = asked;
  if (merges) merge_rows(operation, arguments, options);
  if (options.match_strides) match_strides(arguments, options);
  return plain_call(operation, arguments, options);
}

GemmParameters fallback_for(GemmParameters parameters) {
  GemmProblem& any = parameters.problem;
  any.m = any.n = any.k = any_extent;
  any.dynamic_m = false;
  if (any.form == GemmForm::batched) any.batch = 1;
  parameters.tuning = {};
  return parameters;
}

}  // namespace

GemmParameters GemmParameters::resolved() const {
  constexpr int typical_extent = 1024;
  GemmParameters result = *this;
  if (problem.m != any_extent || problem.n != any_extent || problem.k != any_extent) return result;
  result.problem.any_shape = true;
  result.problem.m = result.problem.n = result.problem.k = typical_extent;
  GemmTuning& fixed = result.tuning;
  fixed.splits = fixed.cluster_m = fixed.cluster_n = fixed.teams = 1;  // These would suit only some shapes.
  return result;
}

PreparedLaunch Gemm::prepare(const GemmArguments& arguments, const GemmOptions& options) const {
  auto [parameters, list] = call_of(jit().name(), arguments, options);
  // The fallback would keep its sums in i32.
  if (!options.background || parameters.problem.outgrows_i32())
    return {specialize(jit(), parameters).tuned(), std::move(list)};

  parameters.check(jit().name());
  const Jit unstalled = with_fallback(jit(), fallback_for(parameters));
  return {specialize(unstalled, parameters).tuned(), std::move(list)};
}

TuneResult Gemm::tune(const GemmArguments& arguments, const GemmOptions& options, const TuneOptions& how) const {
  auto [parameters, list] = call_of(jit().name(), arguments, options);
  parameters.check(jit().name());
  parameters.problem.own_epilogue = jit().name() != name;
  std::vector<GemmTuning> tunings =
      varied_best(ranked_tunings(jit().name(), parameters.problem, parameters.gpu, options.tuning));
  tunings.front() = options.tuning;  // the same code, under the parameters that calls look the winner up by

  std::vector<Candidate> candidates;
  for (const GemmTuning& tuning : tunings)
    candidates.push_back(candidate_of(GemmParameters{parameters.problem, parameters.gpu, tuning}));
  return tilejit::tune(jit(), candidates, list, how);
}

}  // namespace tilejit::kernels
