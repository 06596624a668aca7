#include "catalogue/convolution.hpp"

#include "catalogue/checks.hpp"

namespace {
namespace convolution_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

struct Window {
  int channels, size, stride, padding, dilation;
};

TEST_CASE("the implicit GEMM is a convolution") {
  const Device device = each_device();
  const auto [channels, size, stride, padding, dilation] =
      GENERATE(Window{32, 3, 1, 1, 1}, Window{8, 3, 2, 2, 2}, Window{3, 5, 2, 0, 1});
  const int images = 2, height = 7, width = 9, features = 40;
  const int out_height = (height + 2 * padding - dilation * (size - 1) - 1) / stride + 1;
  const int out_width = (width + 2 * padding - dilation * (size - 1) - 1) / stride + 1;
  const Numbers x = integers(images * height * width * channels, -2, 2, 1);
  const Numbers filters = integers(size * size * channels * features, -2, 2, 2);

  Numbers want;
  for (int pixel = 0; pixel < images * out_height * out_width; ++pixel) {
    const int image = pixel / (out_height * out_width);
    Numbers sums(features);
    for (int k = 0; k < size * size * channels; ++k) {
      const int row = pixel / out_width % out_height * stride - padding + k / channels / size * dilation;
      const int column = pixel % out_width * stride - padding + k / channels % size * dilation;
      if (row < 0 || row >= height || column < 0 || column >= width) continue;
      const double value = x[((image * height + row) * width + column) * channels + k % channels];
      for (int f = 0; f < features; ++f) sums[f] += value * filters[k * features + f];
    }
    want.insert(want.end(), sums.begin(), sums.end());
  }

  const Array y = unwritten(device, {images * out_height * out_width, features}, DType::f16);
  const Jit jit("convolution", convolution::kernel);
  jit(images, height, width, channels, features, size, stride, padding, dilation, 64, 32, 32, 3, 128, 2, 2)(
      device.upload(x, {images, height, width, channels}, DType::f16),
      device.upload(filters, {size, size, channels, features}, DType::f16), y);
  CHECK(mismatches(y, want) == "none");
}

}  // namespace convolution_checks
}  // namespace
