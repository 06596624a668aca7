// The list of the ready operations.
#pragma once
#include <mutex>

#include "attention/host/parameters.hpp"
#include "gemm/host/parameters.hpp"
#include "moe/host/parameters.hpp"
#include "rotary/host/parameters.hpp"
#include "rows/host/parameters.hpp"
#include "sampling/host/parameters.hpp"
#include "training/host/parameters.hpp"

namespace tilejit::kernels {

/// Calls `visit<Parameters>()` for each. `Parameters::Operation` is its public class.
void for_each_operation(const auto& visit) {
  [&]<class... Parameters>(std::tuple<Parameters...>*) {
    (visit.template operator()<Parameters>(), ...);
  }(static_cast<
      std::tuple<AttentionParameters, AttentionBackwardParameters, PagedAttentionParameters, PlanAttentionParameters,
                 PagedDecodeParameters, GemmParameters, RmsNormParameters, LayerNormParameters, SoftmaxParameters,
                 RmsNormBackwardParameters, LayerNormBackwardParameters, PackWeightsParameters, QuantizedGemmParameters,
                 QuantizeParameters, RouteParameters, SortByExpertParameters, CombineParameters, MoeParameters,
                 RotateAndAppendParameters, SampleParameters, LogProbsParameters, ActivationParameters<Activate>,
                 ActivationParameters<ActivateBackward>, GroupedGemmBackwardParameters>*>(nullptr));
}

/// The result of `visit<Parameters>()` for the operation of this name, if there is one.
template <class Result>
std::optional<Result> with_operation(std::string_view name, const auto& visit) {
  std::optional<Result> result;
  for_each_operation([&]<class Parameters>() {
    if (Parameters::interface.name == name) result.emplace(visit.template operator()<Parameters>());
  });
  return result;
}

/// The process's one result of the lambda `make`. Unlike a static's guard, `call_once` starts over in a child that is
/// forked meanwhile.
template <class Make>
const Jit* shared_jit(const Make& make) {
  static constinit const Jit* jit = nullptr;
  static constinit std::once_flag made;
  std::call_once(made, [&] { jit = new Jit(make()); });
  return jit;
}

}  // namespace tilejit::kernels
