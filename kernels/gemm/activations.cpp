#include "gemm/activations.hpp"

namespace tilejit::kernels {
namespace {

constexpr float gelu_linear = 0.7978845608F, gelu_cubic = gelu_linear * 0.044715F;  // The first is the root of 2 / pi.

/// GELU and SiLU are both x * sigmoid(2 * y). This is y.
T::Expr half_logit(const T::Expr& x, GemmActivation activation) {
  return activation == GemmActivation::gelu ? x * (gelu_linear + gelu_cubic * (x * x)) : 0.5F * x;
}

}  // namespace

T::Expr activated(const T::Expr& x, GemmActivation activation, DType out) {
  if (activation == GemmActivation::none) return x;
  if (activation == GemmActivation::relu) return T::max(x, 0, {.propagate_nan = true});
  const auto y = half_logit(x, activation);
  if (out == T::f32) return x * T::sigmoid(2 * y);
  // The hardware's tanh errs by about as much as rounding x to f16 does.
  const auto half = 0.5F * x;
  return half + half * T::fast_tanh(y);
}

T::Expr slope_of(const T::Expr& x, GemmActivation activation) {
  if (activation == GemmActivation::none) return 1;
  if (activation == GemmActivation::relu) return T::select(x <= 0, 0.0F, 1.0F);
  const auto share = T::sigmoid(2 * half_logit(x, activation)), spread = share * (1 - share);
  const auto steepness =
      activation == GemmActivation::gelu ? 2 * gelu_linear + 6 * gelu_cubic * (x * x) : T::Expr(1.0F);
  return share + T::select(spread > 0, x * steepness * spread, 0);
}

}  // namespace tilejit::kernels
