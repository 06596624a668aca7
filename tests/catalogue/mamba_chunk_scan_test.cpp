#include "catalogue/mamba_chunk_scan.hpp"

#include "catalogue/checks.hpp"

namespace tilejit::test {
namespace {
namespace mamba_checks {

using namespace checks;

void check(const Device& device, int length, int heads, int groups, int size, int chunk, int rows, int columns,
           int threads) {
  const int state_size = 32, chunks = lang::ceildiv(length, chunk);
  const Numbers cb = reals(chunks * groups * chunk * chunk, 1), x = reals(length * heads * size, 2),
                d = reals(heads, 3);
  const Numbers c = reals(length * groups * state_size, 4), states = reals(chunks * heads * size * state_size, 5);
  Numbers dt = integers(heads * chunks * chunk, 0, 4, 6), a(dt.size()), want(x.size());
  for (int n = 0; n < std::ssize(dt); ++n) {
    dt[n] /= 8;
    // The first head decays so fast that the weights above the diagonal would overflow.
    a[n] = (n % chunk == 0 ? 0 : a[n - 1]) - dt[n] * (n < chunks * chunk ? 8 : 0.125);
  }

  for (int t = 0; t < length; ++t) {
    for (int head = 0; head < heads; ++head) {
      const int n = t / chunk, i = t % chunk, group = head / (heads / groups), gates = (head * chunks + n) * chunk;
      double* out = &want[(t * heads + head) * size];
      for (int p = 0; p < size; ++p) {
        for (int s = 0; s < state_size; ++s)
          out[p] += c[(t * groups + group) * state_size + s] * states[((n * heads + head) * size + p) * state_size + s];
        out[p] = out[p] * std::exp(a[gates + i]) + d[head] * x[(t * heads + head) * size + p];
      }
      for (int j = 0; j <= i; ++j) {
        const double score = cb[((n * groups + group) * chunk + i) * chunk + j];
        const double weight = score * std::exp(a[gates + i] - a[gates + j]) * dt[gates + j];
        for (int p = 0; p < size; ++p) out[p] += weight * x[((n * chunk + j) * heads + head) * size + p];
      }
    }
  }

  const auto upload = [&](const Numbers& values, const Dims& shape) {
    return device.upload(values, shape, DType::f16);
  };
  const Array out = unwritten(device, {1, length, heads, size}, DType::f16);
  const Jit jit("mamba_chunk_scan", mamba_chunk_scan::kernel);
  jit(heads, groups, size, state_size, chunk, heads / groups, rows, columns, 2, threads)(
      upload(cb, {1, chunks, groups, chunk, chunk}), upload(x, {1, length, heads, size}),
      upload(dt, {1, heads, chunks, chunk}), upload(a, {1, heads, chunks, chunk}),
      upload(c, {1, length, groups, state_size}), upload(states, {1, chunks, heads, size, state_size}),
      upload(d, {heads}), out);
  CHECK(mismatches(out, want, 3e-3) == "none");
}

TEST_CASE("Mamba-2's chunk scan, in chunks of 256") { check(each_device(), 256, 3, 1, 32, 256, 128, 64, 256); }

TEST_CASE("Mamba-2's chunk scan, with groups and a ragged chunk") {
  check(each_device(), 150, 4, 2, 64, 128, 64, 32, 128);
}

TEST_CASE("Mamba-2's chunk scan refuses a block of heads that spans groups") {
  const Jit jit("mamba_chunk_scan", mamba_chunk_scan::kernel);
  CHECK_THROWS_AS(jit(4, 2, 64, 32, 128, 4, 64, 64, 2, 128).source("sm_90a"), std::invalid_argument);
}

}  // namespace mamba_checks
}  // namespace
}  // namespace tilejit::test
