#include "gemm/trace.hpp"

#include "gemm/host/candidates.hpp"
#include "gemm/kernel.hpp"

namespace tilejit::kernels {
namespace {

void trace_with(std::string_view name, const GemmParameters& parameters, const MakeGemmEpilogue& make_epilogue) {
  auto [problem, gpu, given] = parameters.resolved();
  const GemmOperands operands(problem);
  const GemmEpilogue own =
      make_epilogue ? make_epilogue({operands.batch, operands.m, operands.n, operands.k}) : nullptr;
  problem.own_epilogue = static_cast<bool>(own);
  trace_gemm({ranked_tunings(name, problem, gpu, given).front(), problem, gpu}, operands, own);
}

Jit register_with_epilogue(const std::string& name, MakeGemmEpilogue make_epilogue) {
  if (!make_epilogue) throw Error(name + ": make_epilogue is empty; pass a function that returns the epilogue.");
  Jit jit = make_jit<GemmParameters>(
      name, [name, make = std::move(make_epilogue)](const GemmParameters& given) { trace_with(name, given, make); });
  register_kernel(jit);
  return jit;
}

}  // namespace

void trace(const GemmParameters& parameters) { trace_with(Gemm::name, parameters, nullptr); }

Gemm::Gemm(const std::string& name, GemmEpilogue epilogue)
    : Gemm(name, [epilogue = std::move(epilogue)](const GemmExtents& /*extents*/) { return epilogue; }) {}

Gemm::Gemm(const std::string& name, MakeGemmEpilogue make_epilogue)
    : ReadyOperation(register_with_epilogue(name, std::move(make_epilogue))) {}

}  // namespace tilejit::kernels
