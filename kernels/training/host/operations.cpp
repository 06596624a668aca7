#include "host/checks.hpp"
#include "training/host/parameters.hpp"

namespace tilejit::kernels {

void Activation::check(std::string_view operation) const {
  require(is_wide_float(dtype), operation, "the dtype of x", dtype, "f16, bf16 or f32");
  require(function <= GemmActivation::silu, operation, "activation", static_cast<int>(function), "from 0 to 3");
}

void GroupedGemmBackwardParameters::check(std::string_view operation) const {
  require(is_half(dtype), operation, "the dtype of a", dtype, "f16 or bf16");
  require(n >= 0 && k >= 0 && std::max(n, k) <= 1 << 30, operation, "N or K", n < 0 || n > k ? n : k, "from 0 to 2^30");
}

PreparedLaunch Activate::prepare(const Arguments& arguments, const Options& options) const {
  const auto& [x, out, up] = arguments;
  return {specialize(jit(), ActivationParameters<Activate>{{x.dtype(), options.activation, up.has_value()}}),
          present(x, out, up)};
}

PreparedLaunch ActivateBackward::prepare(const Arguments& arguments, const Options& options) const {
  const auto& [x, out_gradient, x_gradient, up, up_gradient] = arguments;
  require_exactly_if(up.has_value(), name, "up_gradient", up_gradient, "up");
  return {specialize(jit(), ActivationParameters<ActivateBackward>{{x.dtype(), options.activation, up.has_value()}}),
          present(x, out_gradient, x_gradient, up, up_gradient)};
}

PreparedLaunch GroupedGemmBackward::prepare(const Arguments& arguments, const Options& /*options*/) const {
  const auto& [a, out_gradient, group_sizes, b_gradient] = arguments;
  const GroupedGemmBackwardParameters parameters{a.dtype(), extent_of(name, "out_gradient", out_gradient, 2, 1),
                                                 extent_of(name, "a", a, 2, 1)};
  return {specialize(jit(), parameters), present(a, out_gradient, group_sizes, b_gradient)};
}

}  // namespace tilejit::kernels
