#include <tilejit/kernels/gemm.hpp>

#include "gemm/candidates.hpp"
#include "gemm/kernel.hpp"
#include "operation.hpp"

namespace tilejit::kernels {
namespace {

constexpr int typical_extent = 1024;

/// The defaults are what a call with no options and no optional arguments passes.
std::vector<ParameterDeclaration> declarations() {
  using Declare = ParameterDeclaration;
  std::vector<int> buckets;
  for (int m = smallest_m_bucket; m <= largest_m_bucket; m += m_bucket_width(m + 1)) buckets.push_back(m);
  std::vector<Declare> all{{"dtype", DType::bf16},
                           Declare("b_dtype").like("dtype"),
                           Declare("out_dtype").like("dtype"),
                           Declare("M").in_buckets_if("dynamic_m", buckets),
                           "N",
                           "K",
                           {"dynamic_m", false},
                           Declare("form", GemmForm::plain).with_names({"plain", "batched", "grouped"}),
                           {"batch", 1},
                           {"transpose_a", false},
                           {"transpose_b", false},
                           Declare("scaling", GemmScaling::none).with_names({"none", "tensor", "row", "block"}),
                           {"bias", false},
                           Declare("bias_dtype").like("out_dtype"),
                           Declare("activation", GemmActivation::none).with_names({"none", "relu", "gelu", "silu"}),
                           {"up", false},
                           {"residual", false},
                           {"tf32", false},
                           {"fast_sums", false},
                           {"capability", &GpuTraits::capability},
                           Declare("sm_count", &GpuTraits::sm_count).limited_by(ContextLimit::sm_count),
                           {"shared_bytes", &GpuTraits::shared_bytes}};
  for (const char* tuning : {"tile_m", "tile_n", "tile_k", "stages", "splits"}) all.emplace_back(tuning, 0);
  for (const char* cluster : {"cluster_m", "cluster_n"})
    all.push_back(Declare(cluster, 0).limited_by(ContextLimit::cluster));
  all.emplace_back("teams", 0);
  return all;
}

Jit make_jit(const std::string& name, MakeGemmEpilogue make_epilogue) {
  if (!make_epilogue) throw Error(name + ": make_epilogue is empty; pass a function that returns the epilogue.");
  auto trace = [name, make_epilogue = std::move(make_epilogue)](
                   DType a_dtype, DType b_dtype, DType out_dtype, int m, int n, int k, bool dynamic_m, GemmForm form,
                   int batch, bool transpose_a, bool transpose_b, GemmScaling scaling, bool bias, DType bias_dtype,
                   GemmActivation activation, bool up, bool residual, bool tf32, bool fast_sums, int capability,
                   int sm_count, int shared_bytes, int tile_m, int tile_n, int tile_k, int stages, int splits,
                   int cluster_m, int cluster_n, int teams) {
    GemmProblem problem{a_dtype,    b_dtype, out_dtype,   m,           n,        k,    dynamic_m,
                        form,       batch,   transpose_a, transpose_b, scaling,  bias, bias_dtype,
                        activation, up,      residual,    tf32,        fast_sums};
    if (m == any_extent && n == any_extent && k == any_extent) {
      problem.any_shape = true;
      problem.m = problem.n = problem.k = typical_extent;
      splits = cluster_m = cluster_n = teams = 1;  // These would suit only some shapes.
    }
    check_problem(name, problem);
    const GemmOperands operands(problem);
    const GemmEpilogue own = make_epilogue({operands.batch, operands.m, operands.n, operands.k});
    problem.own_epilogue = static_cast<bool>(own);
    const GemmTuning given{tile_m, tile_n, tile_k, stages, splits, cluster_m, cluster_n, teams};
    const GpuTraits gpu{capability, sm_count, shared_bytes};
    trace_gemm({ranked_tunings(name, problem, gpu, given).front(), problem, gpu}, operands, own);
  };
  return {name, std::move(trace), declarations()};
}

/// Calls `use` with the parameters of that `Jit`.
template <class Use>
auto with_parameters(const GemmProblem& problem, const GpuTraits& gpu, const GemmTuning& tuning, const Use& use) {
  return use(problem.a_dtype, problem.b_dtype, problem.out_dtype, problem.m, problem.n, problem.k, problem.dynamic_m,
             static_cast<std::uint8_t>(problem.form), problem.batch, problem.transpose_a, problem.transpose_b,
             static_cast<std::uint8_t>(problem.scaling), problem.bias, problem.bias_dtype,
             static_cast<std::uint8_t>(problem.activation), problem.gated, problem.residual, problem.tf32,
             problem.fast_sums, gpu.capability, gpu.sm_count, gpu.shared_bytes, tuning.tile_m, tuning.tile_n,
             tuning.tile_k, tuning.stages, tuning.splits, tuning.cluster_m, tuning.cluster_n, tuning.teams);
}

const Jit& plain_gemm() {
  return shared_jit([] { return make_jit("gemm", [](const GemmExtents& /*extents*/) { return GemmEpilogue{}; }); });
}

}  // namespace

Gemm::Gemm() : jit_(plain_gemm()) {}

Gemm::Gemm(const std::string& name, GemmEpilogue epilogue)
    : Gemm(name, [epilogue = std::move(epilogue)](const GemmExtents& /*extents*/) { return epilogue; }) {}

Gemm::Gemm(const std::string& name, MakeGemmEpilogue make_epilogue) : jit_(make_jit(name, std::move(make_epilogue))) {
  register_kernel(jit_);
}

Function Gemm::function(const GemmArguments& arguments, const GemmOptions& options) const {
  const GemmProblem problem = problem_of(jit_.name(), arguments, options);
  const GpuTraits gpu = arguments.a.device().traits();
  // The fallback would keep its sums in i32.
  if (!options.background || problem.outgrows_i32()) return with_parameters(problem, gpu, options.tuning, jit_).tuned();

  check_problem(jit_.name(), problem);
  GemmProblem any = problem;
  any.m = any.n = any.k = any_extent;
  any.dynamic_m = false;
  if (any.form == GemmForm::batched) any.batch = 1;
  return with_parameters(problem, gpu, options.tuning, jit_.with_fallback(with_parameters(any, gpu, {}, jit_))).tuned();
}

TuneResult Gemm::tune(const GemmArguments& arguments, const GemmOptions& options, const TuneOptions& how) const {
  GemmProblem problem = problem_of(jit_.name(), arguments, options);
  check_problem(jit_.name(), problem);
  problem.own_epilogue = jit_ != plain_gemm();
  const GpuTraits gpu = arguments.a.device().traits();
  std::vector<GemmTuning> tunings = varied_best(ranked_tunings(jit_.name(), problem, gpu, options.tuning));
  tunings.front() = options.tuning;  // the same code, under the parameters that calls look the winner up by

  std::vector<Candidate> candidates;
  const auto listed = [](auto... values) { return Candidate{values...}; };
  for (const GemmTuning& tuning : tunings) candidates.push_back(with_parameters(problem, gpu, tuning, listed));
  return tilejit::tune(jit_, candidates, launch_arguments(arguments), how);
}

void Gemm::operator()(const GemmArguments& arguments, const GemmOptions& options, Stream stream) const {
  function(arguments, options).on(stream).launch(launch_arguments(arguments));
}

}  // namespace tilejit::kernels
