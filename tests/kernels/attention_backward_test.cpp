// What only C++ can ask of AttentionBackward. tests/pytorch checks its options against autograd.
#include <cmath>
#include <tilejit/kernels/attention.hpp>

#include "support/test.hpp"

namespace tilejit::test {
namespace {

TEST_CASE("attention's gradients follow a mask rule as they do the option that it spells") {
  static const kernels::AttentionBackward by_rule(
      "backward_by_rule", {.mask = [](const kernels::ScorePosition& at) { return at.key <= at.position; }});
  const Device device = Device::open(GENERATE(from_range(devices())));
  const bool deterministic = GENERATE(false, true);
  CAPTURE(device.name(), deterministic);
  const Dims shape{1, 1, 70, 64};
  const auto waves = [&](float step) {
    std::vector<float> values(70UL * 64);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(step * static_cast<float>(i));
    return device.upload(values, shape, DType::f16);
  };
  const Array q = waves(1), k = waves(2), v = waves(3), of_out = waves(4), out = waves(0);
  const Array logs = device.empty({1, 1, 70}, DType::f32);
  const kernels::AttentionArguments forward{.q = q, .k = k, .v = v, .out = out, .log_sum_exp = logs};
  kernels::Attention()(forward, {.causal = true});

  const auto gradients = [&](const kernels::AttentionBackward& backward, bool causal) {
    const Array of_q = waves(0), of_k = waves(0), of_v = waves(0);
    backward({forward, of_out, of_q, of_k, of_v}, {{.causal = causal}, deterministic});
    return std::array{of_q.download<float>(), of_k.download<float>(), of_v.download<float>()};
  };
  const auto ours = gradients(by_rule, false), expected = gradients(kernels::AttentionBackward(), true);
  for (std::size_t which = 0; which < ours.size(); ++which) {
    CHECK(std::ranges::max(expected[which]) > 0.01F);
    CHECK(std::ranges::equal(ours[which], expected[which], [](float a, float b) { return std::abs(a - b) < 1e-3F; }));
  }
}

}  // namespace
}  // namespace tilejit::test
