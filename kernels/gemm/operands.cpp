#include "gemm/operands.hpp"

namespace tilejit::kernels {
namespace {

using Batch = Batched::Batch;

constexpr T::TensorOptions may_be_in_place, never_in_place{.exclusive = true};

/// Each element is read by the tile that writes it. The compiler can't prove that of rows that are loaded, or dealt out
/// by stream-K. It must still check what an epilogue's own tensors do.
T::TensorOptions residual_options(const GemmProblem& problem) {
  return {.in_place = problem.form == GemmForm::grouped || problem.scatters || !problem.own_epilogue};
}

T::Expr extent(bool is_dynamic, std::string_view name, const T::Expr& value) {
  return is_dynamic ? T::dynamic(name) : value;
}

Batched declare_factor(std::string_view name, const Batch& batch, const T::Expr& outer, const T::Expr& k, bool k_first,
                       DType dtype, T::TensorOptions options) {
  return {name, batch, {k_first ? k : outer, k_first ? outer : k}, dtype, options};
}

/// `blocks` is the first extent of block scales.
std::optional<Batched> declare_scale(const GemmProblem& problem, std::string_view name, const Batch& batch,
                                     const T::Expr& rows, const T::Expr& blocks, const T::Expr& k,
                                     T::TensorOptions options) {
  switch (problem.scaling) {
    case GemmScaling::tensor: return Batched(name, std::nullopt, {1}, T::f32, options);
    case GemmScaling::row: return Batched(name, batch, {rows}, T::f32, options);
    case GemmScaling::block: return Batched(name, batch, {blocks, T::ceildiv(k, scale_block)}, T::f32, options);
    default: return std::nullopt;
  }
}

template <class Declare>
auto declared_if(bool is_given, const Declare& declare) -> std::optional<decltype(declare())> {
  if (!is_given) return std::nullopt;
  return declare();
}

Batch matrices_of(const GemmProblem& problem, const T::Expr& batch) {
  return problem.form == GemmForm::plain ? std::nullopt : Batch(batch);
}

T::TensorOptions weight_options(const GemmProblem& problem) {
  return {.exclusive = true, .constant = problem.constant_weights};
}

}  // namespace

GemmWeight::GemmWeight(const GemmProblem& problem, const Names& names, const T::Expr& batch, const T::Expr& n,
                       const T::Expr& k)
    : values(declared_if(!problem.is_packed(),
                         [&] {
                           return declare_factor(names.values, matrices_of(problem, batch), n, k, !problem.transpose_b,
                                                 problem.b_dtype, weight_options(problem));
                         })),
      packed(declared_if(problem.is_packed(),
                         [&] {
                           return PackedWeight(problem.packed_form(), names.values, matrices_of(problem, batch),
                                               weight_options(problem));
                         })),
      scale(declare_scale(problem, names.scale, matrices_of(problem, batch), n, T::ceildiv(n, scale_block), k,
                          weight_options(problem))),
      bias(declared_if(problem.bias, [&] {
        return Batched(names.bias, matrices_of(problem, batch), {n}, problem.bias_dtype, weight_options(problem));
      })) {}

// The names of the extents other than M are unlikely to be those that an epilogue gives its own.
GemmOperands GemmOperands::declare(const GemmProblem& problem) {
  const T::Expr m = extent(problem.dynamic_m || problem.any_shape, problem.any_shape ? "gemm_m" : "M", problem.m);
  const T::Expr n = extent(problem.any_shape, "gemm_n", problem.n), k = extent(problem.any_k, "gemm_k", problem.k);
  const T::Expr batch = extent(problem.any_shape && problem.form == GemmForm::batched, "gemm_batch", problem.batch);
  const T::Expr a_height = extent(problem.gathers, "gemm_a_height", m),
                out_height = extent(problem.scatters, "gemm_out_height", m);
  const Batch planes = planes_of(problem, batch);
  const auto declare_weights = [&] {
    std::vector<GemmWeight> weights{{problem, {"b", "b_scale", "bias"}, batch, n, k}};
    if (problem.gated) weights.push_back({problem, {"up", "up_scale", "up_bias"}, batch, n, k});
    return weights;
  };
  const auto declare_rows = [&](bool is_given, std::string_view name) {
    return declared_if(is_given,
                       [&]() -> T::Buffer { return T::Tensor(name, {m}, T::i32, {.exclusive = true, .outside = -1}); });
  };
  return {
      .m = m,
      .n = n,
      .k = k,
      .batch = batch,
      .out_height = out_height,
      .a = declare_factor("a", planes, a_height, k, problem.transpose_a, problem.a_dtype, never_in_place),
      .a_scale = declare_scale(problem, "a_scale", planes, a_height, a_height, k, never_in_place),
      .weights = declare_weights(),
      .residual = declared_if(
          problem.residual,
          [&] {
            return Batched("residual", planes, {out_height, n}, problem.out_dtype, residual_options(problem));
          }),
      .group_sizes = declared_if(problem.form == GemmForm::grouped,
                                 [&]() -> T::Buffer { return T::Tensor("group_sizes", {problem.batch}, T::i32); }),
      .a_rows = declare_rows(problem.gathers, "a_rows"),
      .out_rows = declare_rows(problem.scatters, "out_rows"),
      .out = Batched("out", planes, {out_height, n}, problem.out_dtype, may_be_in_place),
      .out_scale = declared_if(problem.out_scaling != OutScaling::none,
                               [&] {
                                 return problem.out_scaling == OutScaling::token
                                            ? Batched("out_scale", planes, {out_height}, T::f32)
                                            : Batched("out_scale", planes, {out_height, T::ceildiv(n, scale_block)},
                                                      T::f32);
                               }),
      .norm = declared_if(problem.normalizes,
                          [&]() -> OutputNorm {
                            return {{"normed", {m, n}, problem.out_dtype, never_in_place},
                                    {"norm_weight", {n}, problem.norm_dtype, never_in_place},
                                    {"eps", T::f32}};
                          }),
  };
}

}  // namespace tilejit::kernels
