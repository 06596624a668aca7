#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <functional>
#include <numeric>

#include "host_tensor.hpp"

namespace decoder {
namespace {

double dot(const float* a, const float* b, std::size_t count) { return std::inner_product(a, a + count, b, 0.0); }

Vector stored(Vector x) {
  for (float& value : x) value = from_bf16(to_bf16(value));
  return x;
}

Vector plus(Vector a, const Vector& b) {
  std::ranges::transform(a, b, a.begin(), std::plus());
  return a;
}

Vector times(const Vector& matrix, const Vector& x) {
  Vector y(matrix.size() / x.size());
  for (std::size_t i = 0; i < y.size(); ++i) y[i] = dot(&matrix[i * x.size()], x.data(), x.size());
  return y;
}

Vector rms_norm(Vector x, const Vector& weight) {
  const double rms = std::sqrt(dot(x.data(), x.data(), width) / width + norm_eps);
  for (int i = 0; i < width; ++i) x[i] = x[i] / rms * weight[i];
  return x;
}

Vector rotated(Vector qkv, int position) {
  constexpr int half = head_size / 2;
  for (int head = 0; head < heads + key_heads; ++head) {
    for (int i = 0; i < half; ++i) {
      float &x = qkv[head * head_size + i], &y = qkv[head * head_size + half + i];
      const double angle = position / std::pow(rotary_base, 1.0 * i / half);
      const auto turned = std::complex<double>(x, y) * std::polar(1.0, angle);
      x = turned.real();
      y = turned.imag();
    }
  }
  return qkv;
}

Vector silu_gated(Vector gate, const Vector& up) {
  for (int i = 0; i < mlp_width; ++i) gate[i] = gate[i] / (1 + std::exp(-gate[i])) * up[i];
  return gate;
}

}  // namespace

Vector ReferenceSequence::next(const Vector& x) {
  const Vector qkv = stored(times(weights_.qkv, stored(rms_norm(x, weights_.attention_norm))));
  history_.push_back(stored(rotated(qkv, length())));
  const Vector residual = stored(plus(times(weights_.output, stored(attend())), x));

  const Vector normed = stored(rms_norm(residual, weights_.mlp_norm));
  const Vector hidden = stored(silu_gated(times(weights_.gate, normed), times(weights_.up, normed)));
  return stored(plus(times(weights_.down, hidden), residual));
}

/// The latest token's queries against every token's keys.
Vector ReferenceSequence::attend() const {
  Vector attended;
  for (int head = 0; head < heads; ++head) {
    const int key = (heads + head / (heads / key_heads)) * head_size, value = key + key_heads * head_size;
    const float* const query = &history_.back()[head * head_size];
    std::vector<double> mix(head_size);
    double sum = 0;
    for (const Vector& token : history_) {
      const double weight = std::exp(dot(query, &token[key], head_size) / std::sqrt(head_size));
      sum += weight;
      for (int i = 0; i < head_size; ++i) mix[i] += weight * token[value + i];
    }
    for (const double element : mix) attended.push_back(element / sum);
  }
  return attended;
}

}  // namespace decoder
