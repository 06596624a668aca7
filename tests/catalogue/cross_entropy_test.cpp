#include "catalogue/cross_entropy.hpp"

#include <algorithm>
#include <cmath>

#include "catalogue/checks.hpp"

namespace {
namespace cross_entropy_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

TEST_CASE("cross-entropy gives the loss and its gradient") {
  const Device device = each_device();
  const int rows = 4, vocabulary = GENERATE(1000, 1301);
  const int blocks = device.name() == "interpreter" || device.traits().capability >= 90 ? 4 : 1;
  Numbers logits = reals(rows * vocabulary, 1, 8);
  logits[3 * vocabulary + 9] = 512;  // whose exponential overflows
  const Numbers labels{0, -100, vocabulary - 1.0, 700};

  Numbers losses(rows), gradient(logits.size());
  for (int i = 0; i < rows; ++i) {
    if (labels[i] < 0) continue;
    const auto row = logits.begin() + std::ptrdiff_t{i} * vocabulary;
    const double peak = *std::max_element(row, row + vocabulary);
    double sum = 0;
    for (int j = 0; j < vocabulary; ++j) sum += std::exp(row[j] - peak);
    losses[i] = std::log(sum) + peak - row[static_cast<int>(labels[i])];
    for (int j = 0; j < vocabulary; ++j)
      gradient[i * vocabulary + j] = std::exp(row[j] - peak) / sum - (j == labels[i] ? 1 : 0);
  }

  const Array got_losses = unwritten(device, {rows}, DType::f32);
  const Array got_gradient = unwritten(device, {rows, vocabulary}, DType::bf16);
  Jit("cross_entropy", cross_entropy::kernel)(vocabulary, blocks, 32)(
      device.upload(logits, {rows, vocabulary}, DType::bf16), device.upload(labels, {rows}, DType::i32), got_losses,
      got_gradient);
  CHECK(mismatches(got_losses, losses, 1e-5) == "none");

  // Most probabilities are far below any tolerance.
  Numbers magnified = got_gradient.download<double>();
  for (double& value : magnified) value *= 1e6;
  for (double& value : gradient) value *= 1e6;
  CHECK(mismatches(magnified, gradient, 5e-3) == "none");
}

}  // namespace cross_entropy_checks
}  // namespace
