#pragma once
#include "runtime/artifact/artifact.hpp"
#include "support/formulas.hpp"

namespace tilejit::test {

/// Nearly no member has its default value.
inline Artifact sample_artifact(std::string cubin = std::string("\177ELF\0code", 9)) {
  const ParameterSpec tensor{"A", DType::bf16, false, {launch_value(0), constant(-64)}, true, true, 16, true, true};
  const ParameterSpec scalar{"s", DType::f64, true};
  const KernelPlan plan{
      "k", {constant(3)}, true, 384, 65536, {{KernelParameter::Kind::stride, 2, 1}}, {{2, 2, {64, 8}, 128}}, 2, true};
  const Signature signature{"k", {"M"}, {tensor, scalar}, {tensor, tensor}, {{constant(4), 2}}};
  return {signature, "sm_90a", std::move(cubin), {plan}, 13000, "log", "k(1)"};
}

}  // namespace tilejit::test
