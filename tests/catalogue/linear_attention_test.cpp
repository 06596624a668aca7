#include "catalogue/linear_attention.hpp"

#include "catalogue/checks.hpp"

namespace tilejit::test {
namespace {
namespace linear_checks {

using namespace checks;

void check(const Device& device, int length, int value_size, int columns, int threads) {
  const int batch = 2, heads = 2, key_size = 64, tokens = batch * length * heads;
  const float scale = 0.25;
  const Numbers q = reals(tokens * key_size, 1), k = reals(tokens * key_size, 2, 0.5),
                v = reals(tokens * value_size, 3);
  Numbers want(v.size()), states(batch * heads * key_size * value_size);
  for (int t = 0; t < tokens; ++t) {
    double* state = &states[(t / (length * heads) * heads + t % heads) * key_size * value_size];
    for (int i = 0; i < key_size; ++i) {
      for (int j = 0; j < value_size; ++j) {
        state[i * value_size + j] += k[t * key_size + i] * v[t * value_size + j];
        want[t * value_size + j] += scale * q[t * key_size + i] * state[i * value_size + j];
      }
    }
  }

  const Dims keys{batch, length, heads, key_size}, values{batch, length, heads, value_size};
  const Array out = unwritten(device, values, DType::f32);
  const Array last = unwritten(device, {batch, heads, key_size, value_size}, DType::f32);
  Jit("linear_attention", linear_attention::kernel)(heads, key_size, value_size, scale, 64, columns, 2, threads)(
      device.upload(q, keys, DType::f16), device.upload(k, keys, DType::f16), device.upload(v, values, DType::f16), out,
      last);
  CHECK(mismatches(out, want, 5e-3) == "none");
  CHECK(mismatches(last, states, 1e-4) == "none");
}

TEST_CASE("linear attention, with a ragged chunk and ragged columns") { check(each_device(), 150, 80, 64, 128); }

TEST_CASE("linear attention, on two warpgroups") { check(each_device(), 70, 128, 128, 256); }

}  // namespace linear_checks
}  // namespace
}  // namespace tilejit::test
