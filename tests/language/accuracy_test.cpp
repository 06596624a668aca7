// The error bounds that docs/language.md states.
#include <cmath>

#include "language/rig.hpp"

namespace tilejit::test {
namespace {

constexpr int points = 4096;
constexpr int reach = 16;

struct MathFunction {
  std::string name;
  T::Expr (*traced)(const T::Operand&);
  long double (*exact)(long double);
  double f32_ulps;
  double f64_ulps = 2;
};

const std::vector<MathFunction> functions{
    {"abs", T::abs, std::abs, 0, 0},
    {"floor", T::floor, std::floor, 0, 0},
    {"round", T::round, std::nearbyint, 0, 0},
    // Rounding a long double root to a double would round twice.
    {"sqrt", T::sqrt, [](long double x) -> long double { return std::sqrt(static_cast<double>(x)); }, 0, 0},
    {"log", T::log, std::log, 1},
    {"log2", T::log2, std::log2, 1},
    {"log1p", T::log1p, std::log1p, 1},
    {"expm1", T::expm1, std::expm1, 1},
    {"pow", [](const T::Operand& x) { return T::pow(x, 2.75); }, [](long double x) { return std::pow(x, 2.75L); }, 4},
    {"exp", T::exp, std::exp, 2},
    {"tanh", T::tanh, std::tanh, 2},
    {"erf", T::erf, std::erf, 2},
    {"sin", T::sin, std::sin, 2},
    {"cos", T::cos, std::cos, 2},
    {"sigmoid", T::sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }, 7, 7},
    {"exp2", T::exp2, std::exp2, 2},
    {"rsqrt", T::rsqrt, [](long double x) { return 1 / std::sqrt(x); }, 2},
    {"fast_exp", T::fast_exp, std::exp, 2 + 1.2 * reach},
    {"fast_tanh", T::fast_tanh, std::tanh, 8192}};

void evaluate_all(DType dtype) {
  const T::Tensor x("x", {points}, dtype), y("y", {functions.size(), points}, dtype);
  for (auto block : T::Kernel(points / 128)) {
    for (auto i : T::Parallel(128)) {
      const auto at = 128 * block + i;
      for (std::size_t n = 0; n < functions.size(); ++n) y(n, at) = functions[n].traced(x(at));
    }
  }
}

/// The distance from the correctly rounded result, in units of that result's last place.
template <class Float>
double ulps(Float got, Float want) {
  if (got == want || (std::isnan(got) && std::isnan(want))) return 0;
  if (!std::isfinite(got) || !std::isfinite(want)) return infinite;
  return std::abs(got - want) / (std::nextafter(std::abs(want), Float(infinite)) - std::abs(want));
}

template <class Float>
void check_bounds(const Device& device, DType dtype, double MathFunction::*bound) {
  std::vector<Float> x{0, 0.5, 1.5, 2.5, -2.5, 1e-3F, Float(not_a_number)};
  while (x.size() < points) x.push_back(Float(reach * std::sin(x.size())));
  const auto y =
      Jit("evaluate_all", evaluate_all)(dtype).apply(device.upload(x, {points}, dtype))[0].template download<Float>();
  for (std::size_t n = 0; n < functions.size(); ++n) {
    CAPTURE(device.name(), name_of(dtype), functions[n].name);
    double worst = 0;
    for (int i = 0; i < points; ++i) worst = std::max(worst, ulps(y[n * points + i], Float(functions[n].exact(x[i]))));
    CHECK(worst <= functions[n].*bound);
  }
}

}  // namespace

TEST_CASE("math functions stay within their bounds") {
  const Rig rig;
  check_bounds<float>(rig.device(), T::f32, &MathFunction::f32_ulps);
  check_bounds<double>(rig.device(), T::f64, &MathFunction::f64_ulps);
}

}  // namespace tilejit::test
