#include "gemm/trace.hpp"

#include "gemm/host/candidates.hpp"
#include "gemm/kernel.hpp"
#include "gemm/row_passes.hpp"

namespace tilejit::kernels {
namespace {

void trace_with(std::string_view name, GemmChoices choices, const GemmRules& rules) {
  auto& [whole, gpu, given] = choices;
  whole.own_epilogue = static_cast<bool>(rules.make_epilogue);
  const GemmOperands operands = GemmOperands::declare(whole);
  const OwnSteps own{rules.gate, rules.make_epilogue ? rules.make_epilogue({operands.batch, operands.out_height,
                                                                            operands.n, operands.k})
                                                     : nullptr};
  if (own.gate && (!whole.gated || whole.activation != GemmActivation::none || whole.out_dtype == DType::i32))
    throw Error(std::string(name) + " has its own gate, so it needs up, no activation, and an out that isn't i32.");
  GemmProblem problem = whole.before_token_scales();
  problem.own_epilogue = static_cast<bool>(own.epilogue);
  problem.own_gate = static_cast<bool>(own.gate);
  const GemmTiling tiling{ranked_tunings(name, problem, gpu, given).front(), problem, gpu};

  std::optional<GroupTiles> tiles;
  if (operands.group_sizes) tiles.emplace(operands.m, problem.batch, tiling.tile_m).trace(*operands.group_sizes);
  const GroupTiles* const groups = tiles ? &*tiles : nullptr;
  if (whole.out_scaling != OutScaling::token) return trace_gemm(tiling, operands, own, groups);
  const GemmOperands unquantized = with_unquantized_output(whole, operands);
  trace_gemm(tiling, unquantized, own, groups);
  quantize_tokens(whole, unquantized.out, operands, groups);
}

template <class Parameters>
Jit register_with_rules(const std::string& name, GemmRules rules) {
  if (!rules.gate && !rules.make_epilogue)
    throw Error(name + ": make_epilogue is empty; pass a function that returns the epilogue, or a gate.");
  Jit jit = make_jit<Parameters>(name, [name, own = std::move(rules)](const Parameters& given) {
    trace_with(name, resolved(given, Parameters::is_packed), own);
  });
  register_kernel(jit);
  return jit;
}

MakeGemmEpilogue always(GemmEpilogue epilogue) {
  return [own = std::move(epilogue)](const GemmExtents& /*extents*/) { return own; };
}

}  // namespace

void trace(const GemmParameters& parameters) { trace_with(Gemm::name, resolved(parameters, false), {}); }
void trace(const QuantizedGemmParameters& parameters) {
  trace_with(QuantizedGemm::name, resolved(parameters, true), {});
}

Gemm::Gemm(const std::string& name, GemmEpilogue epilogue) : Gemm(name, always(std::move(epilogue))) {}
Gemm::Gemm(const std::string& name, MakeGemmEpilogue make_epilogue)
    : Gemm(name, GemmRules{.make_epilogue = std::move(make_epilogue)}) {}
Gemm::Gemm(const std::string& name, GemmRules rules)
    : ReadyOperation(register_with_rules<GemmParameters>(name, std::move(rules))) {}

QuantizedGemm::QuantizedGemm(const std::string& name, GemmEpilogue epilogue)
    : QuantizedGemm(name, always(std::move(epilogue))) {}
QuantizedGemm::QuantizedGemm(const std::string& name, MakeGemmEpilogue make_epilogue)
    : QuantizedGemm(name, GemmRules{.make_epilogue = std::move(make_epilogue)}) {}
QuantizedGemm::QuantizedGemm(const std::string& name, GemmRules rules)
    : ReadyOperation(register_with_rules<QuantizedGemmParameters>(name, std::move(rules))) {}

}  // namespace tilejit::kernels
