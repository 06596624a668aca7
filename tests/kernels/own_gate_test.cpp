// gpt-oss's clamped SwiGLU as the user's lambda. tests/pytorch has the other tests of the mixture of experts.
#include <algorithm>
#include <cmath>
#include <tilejit/kernels/moe.hpp>

#include "support/test.hpp"

namespace tilejit::test {

TEST_CASE("a mixture of experts takes its gate as a lambda") {
  static const kernels::Moe layer("clamped_moe", [](const lang::Expr& gate, const lang::Expr& up) {
    const auto clamped = lang::min(gate, 7);
    return clamped * lang::sigmoid(1.702F * clamped) * (lang::clamp(up, -7, 7) + 1);
  });
  constexpr int side = 16;
  const Device device = Device::open(GENERATE(from_range(devices())));
  // Each expert's matrix is a multiple of the identity.
  const auto diagonals = [&](float first, float second) {
    std::vector<float> values(std::size_t{2} * side * side);
    for (std::size_t i = 0; i < side; ++i) values[i * (side + 1)] = first, values[(side + i) * side + i] = second;
    return device.upload(values, {2, side, side}, DType::f16);
  };
  std::vector<float> inputs(side);
  for (int i = 0; i < side; ++i) inputs[i] = static_cast<float>(i - 6);
  const Array x = device.upload(inputs, {1, side}, DType::f16), out = device.empty({1, side}, DType::f16);
  const Array logits = device.upload(std::vector<float>{0, 1}, {1, 2}, DType::f32);
  const Array gate = diagonals(5, 1), up = diagonals(5, -2), down = diagonals(5, 0.5F);
  layer({.x = x, .gate = gate, .down = down, .out = out, .up = up, .logits = logits}, {.top_k = 1});

  const std::vector<double> actual = out.download<double>();
  for (int i = 0; i < side; ++i) {
    const double clamped = std::min<double>(inputs[i], 7);
    const double want =
        0.5 * clamped / (1 + std::exp(-1.702 * clamped)) * (std::clamp(-2.0 * inputs[i], -7.0, 7.0) + 1);
    CHECK(std::abs(actual[i] - want) <= 1e-3 * std::abs(want) + 1e-6);
  }
  CHECK_THROWS_WITH(layer({.x = x, .gate = gate, .down = down, .out = out, .logits = logits}, {.top_k = 1}),
                    contains("needs up"));
}

}  // namespace tilejit::test
