#include "catalogue/gated_delta_rule.hpp"

#include "catalogue/checks.hpp"

namespace tilejit::test {
namespace {
namespace delta_rule_checks {

using namespace checks;

/// Against the recurrence, token by token. `likeness` is how much of a key is common to all keys.
void check(const Device& device, int length, int value_size, double likeness, double forgetting) {
  const int heads = 2, key_size = 64, tokens = length * heads;
  const float scale = 0.5;
  const Numbers q = reals(tokens * key_size, 1, 0.5), v = reals(tokens * value_size, 2);
  const Numbers initial = reals(heads * key_size * value_size, 3);
  Numbers k = reals(tokens * key_size, 4), gates = reals(tokens, 5), beta = reals(tokens, 6);
  for (double& x : k) x = std::round(64 * (likeness + (1 - likeness) * x)) / 512;
  for (double& x : gates) x = -forgetting * std::abs(x);
  for (double& x : beta) x = 1 - x * x;

  Numbers states = initial, want(v.size());
  for (int t = 0; t < tokens; ++t) {
    const double decay = std::exp(gates[t]);
    for (int j = 0; j < value_size; ++j) {
      double* column = &states[t % heads * key_size * value_size + j];
      double error = v[t * value_size + j];
      for (int i = 0; i < key_size; ++i) error -= k[t * key_size + i] * (column[i * value_size] *= decay);
      for (int i = 0; i < key_size; ++i) {
        column[i * value_size] += beta[t] * k[t * key_size + i] * error;
        want[t * value_size + j] += scale * q[t * key_size + i] * column[i * value_size];
      }
    }
  }

  const Dims keys{1, length, heads, key_size}, values{1, length, heads, value_size};
  const Dims state{1, heads, key_size, value_size};
  const Array out = unwritten(device, values, DType::bf16), last = unwritten(device, state, DType::f32);
  Jit("gated_delta_rule", gated_delta_rule::kernel)(heads, key_size, value_size, scale, 64, 2, 128)(
      device.upload(q, keys, DType::bf16), device.upload(k, keys, DType::bf16), device.upload(v, values, DType::bf16),
      device.upload(gates, {1, length, heads}, DType::f32), device.upload(beta, {1, length, heads}, DType::f32),
      device.upload(initial, state, DType::f32), out, last);
  CHECK(mismatches(out, want, 2e-2) == "none");
  CHECK(mismatches(last, states, 2e-2) == "none");
}

TEST_CASE("the gated delta rule, with a ragged chunk and ragged columns") { check(each_device(), 150, 80, 0, 1. / 64); }

TEST_CASE("the gated delta rule, on keys that are nearly alike") { check(each_device(), 128, 64, 0.9, 0); }

TEST_CASE("the gated delta rule, with gates whose inverses overflow") { check(each_device(), 100, 64, 0, 8); }

}  // namespace delta_rule_checks
}  // namespace
}  // namespace tilejit::test
