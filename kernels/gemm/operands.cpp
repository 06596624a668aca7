#include "gemm/operands.hpp"

namespace tilejit::kernels {
namespace {

using Batch = std::optional<T::Expr>;

constexpr T::TensorOptions may_be_in_place;

/// Each element is read by the tile that writes it. The compiler can't prove that of groups, whose rows are loaded.
T::TensorOptions residual_options(const GemmProblem& problem) {
  return {.in_place = problem.form == GemmForm::grouped};
}

T::Expr extent(bool is_dynamic, std::string_view name, int value) {
  return is_dynamic ? T::dynamic(name) : T::Expr(value);
}

/// The leading extent of what goes with the rows.
Batch row_batch(const GemmProblem& problem, const T::Expr& batch) {
  return problem.form == GemmForm::batched ? Batch(batch) : std::nullopt;
}

Batched declare_factor(std::string_view name, const Batch& batch, const T::Expr& outer, const T::Expr& k, bool k_first,
                       DType dtype) {
  return k_first ? Batched(name, batch, k, outer, dtype) : Batched(name, batch, outer, k, dtype);
}

/// `blocks` is the first extent of block scales.
std::optional<Batched> declare_scale(const GemmProblem& problem, std::string_view name, const Batch& batch,
                                     const T::Expr& rows, const T::Expr& blocks, const T::Expr& k) {
  switch (problem.scaling) {
    case GemmScaling::tensor: return Batched(name, std::nullopt, 1, T::f32);
    case GemmScaling::row: return Batched(name, batch, rows, T::f32);
    case GemmScaling::block: return Batched(name, batch, blocks, T::ceildiv(k, scale_block), T::f32);
    default: return std::nullopt;
  }
}

std::vector<GemmWeight> declare_weights(const GemmProblem& problem, const Batch& batch, const T::Expr& n,
                                        const T::Expr& k) {
  std::vector<GemmWeight> weights;
  const auto declare = [&](std::string_view values, std::string_view scale, std::string_view bias) {
    weights.push_back({declare_factor(values, batch, n, k, !problem.transpose_b, problem.b_dtype),
                       declare_scale(problem, scale, batch, n, T::ceildiv(n, scale_block), k)});
    if (problem.bias) weights.back().bias.emplace(bias, batch, n, problem.bias_dtype);
  };
  declare("b", "b_scale", "bias");
  if (problem.gated) declare("up", "up_scale", "up_bias");
  return weights;
}

}  // namespace

// The names of a fallback's extents are unlikely to be those that an epilogue gives its own.
GemmOperands::GemmOperands(const GemmProblem& problem)
    : m(extent(problem.dynamic_m || problem.any_shape, problem.any_shape ? "gemm_m" : "M", problem.m)),
      n(extent(problem.any_shape, "gemm_n", problem.n)),
      k(extent(problem.any_shape, "gemm_k", problem.k)),
      batch(extent(problem.any_shape && problem.form == GemmForm::batched, "gemm_batch", problem.batch)),
      a(declare_factor("a", row_batch(problem, batch), m, k, problem.transpose_a, problem.a_dtype)),
      a_scale(declare_scale(problem, "a_scale", row_batch(problem, batch), m, m, k)),
      weights(declare_weights(problem, problem.form == GemmForm::plain ? std::nullopt : Batch(batch), n, k)),
      residual(problem.residual ? std::optional(Batched("residual", row_batch(problem, batch), m, n, problem.out_dtype,
                                                        residual_options(problem)))
                                : std::nullopt),
      group_sizes(problem.form == GemmForm::grouped ? std::optional(T::Tensor("group_sizes", {problem.batch}, T::i32))
                                                    : std::nullopt),
      out("out", row_batch(problem, batch), m, n, problem.out_dtype, may_be_in_place) {}

}  // namespace tilejit::kernels
