// Lesson 16: attention backward. Five GEMMs in one loop, written in the order of the textbook.
//
// The compiler issues them in the order that their dependences and the registers allow; `explain` prints its choice.
// The kernels are in attention_backward.hpp.
#include <numeric>

#include "attention_backward.hpp"
#include "lesson.hpp"

void check_gradients(const tilejit::Device& device, const tilejit::Jit& jit, bool causal) {
  const int n = 150, D = 64;
  const auto q = random_reals(n * D), k = random_reals(n * D), v = random_reals(n * D), d_out = random_reals(n * D);
  const auto dot = [](const auto& a, int i, const auto& b, int j) {
    return std::inner_product(&a[i * D], &a[i * D] + D, &b[j * D], 0.0);
  };
  std::vector<double> out(n * D), log_sum_exp(n), dq(n * D), dk(n * D), dv(n * D);
  for (int i = 0; i < n; ++i) {
    std::vector<double> p(causal ? i + 1 : n);
    const int keys = static_cast<int>(p.size());
    for (int j = 0; j < keys; ++j) p[j] = std::exp(dot(q, i, k, j) / std::sqrt(D));
    const double sum = std::accumulate(p.begin(), p.end(), 0.0);
    log_sum_exp[i] = std::log(sum);
    for (int j = 0; j < keys; ++j) {
      for (int d = 0; d < D; ++d) out[i * D + d] += p[j] / sum * v[j * D + d];
    }
    for (int j = 0; j < keys; ++j) {
      const double ds = p[j] / sum * (dot(d_out, i, v, j) - dot(d_out, i, out, i)) / std::sqrt(D);
      for (int d = 0; d < D; ++d) {
        dq[i * D + d] += ds * k[j * D + d];
        dk[j * D + d] += ds * q[i * D + d];
        dv[j * D + d] += p[j] / sum * d_out[i * D + d];
      }
    }
  }

  const auto on_device = [&](const auto& values) { return device.upload(values, {1, n, D}, T::bf16); };
  const auto gradients = jit(D, causal).apply(on_device(q), on_device(k), on_device(v), on_device(out),
                                              device.upload(log_sum_exp, {1, n}, T::f32), on_device(d_out));
  const std::string kind = causal ? "causal " : "full ";
  check(kind + "dQ", gradients[0], dq, 5e-3);
  check(kind + "dK", gradients[1], dk, 5e-3);
  check(kind + "dV", gradients[2], dv, 5e-3);
}

void lesson(const tilejit::Device& device) {
  const tilejit::Jit jit("attention_backward", attention_backward::kernel);
  for (const bool causal : {false, true}) check_gradients(device, jit, causal);
}

int main(int argc, char** argv) { return run_lesson(argc, argv, lesson); }
