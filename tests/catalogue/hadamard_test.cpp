#include "catalogue/hadamard.hpp"

#include <bit>

#include "catalogue/checks.hpp"

namespace {
namespace hadamard_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

TEST_CASE("the Hadamard transform multiplies by Sylvester's matrix") {
  const Device device = each_device();
  const int rows = 3, size = GENERATE(8, 128, 2048);
  const Numbers x = reals(rows * size, 1);
  Numbers want(x.size());
  for (int n = 0; n < rows * size; ++n) {
    const int first = n - n % size;
    for (int j = 0; j < size; ++j)
      want[n] += (std::popcount(static_cast<unsigned>(n & j)) % 2 == 0 ? 0.25 : -0.25) * x[first + j];
  }

  const Array y = unwritten(device, {rows, size}, DType::f32);
  Jit("hadamard", hadamard::kernel)(size, 0.25F, DType::f32, 64)(device.upload(x, {rows, size}, DType::f32), y);
  CHECK(mismatches(y, want) == "none");
}

TEST_CASE("the Hadamard transform refuses a size that is no power of two") {
  CHECK_THROWS_WITH(Jit("hadamard", hadamard::kernel)(96, 1.0F, DType::f32, 64), test::contains("powers of two"));
}

}  // namespace hadamard_checks
}  // namespace
