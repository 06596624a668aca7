#include "kernels/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "support/test.hpp"

namespace tilejit::test {
namespace {

Floats random_values(int count, std::minstd_rand& engine) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(static_cast<int>(engine() % 129) - 64) / 32;
  return values;
}

std::vector<double> scores_of(const Problem& problem, int batch, int head, int query) {
  const Sequence& sequence = problem.sequences[batch];
  const int size = problem.head_size, key_head = head / (problem.heads / problem.key_heads);
  const float* q = &sequence.q[(query * problem.heads + head) * size];
  std::vector<double> scores(sequence.keys, -INFINITY);
  for (int key = 0; key < sequence.keys; ++key) {
    if (!problem.sees(batch, head, query, key)) continue;
    const double dot = std::inner_product(q, q + size, &sequence.k[(key * problem.key_heads + key_head) * size], 0.0);
    double score = problem.scale != 0 ? dot * problem.scale : dot / std::sqrt(size);
    if (problem.soft_cap > 0) score = problem.soft_cap * std::tanh(score / problem.soft_cap);
    scores[key] = problem.rule ? problem.rule(score, batch, head, query, key) : score;
  }
  return scores;
}

void append_row(const Problem& problem, int batch, int head, int query, Results& results) {
  const std::vector<double> scores = scores_of(problem, batch, head, query);
  const int size = problem.value_size, key_head = head / (problem.heads / problem.key_heads);
  const double sink = problem.sinks.empty() ? -INFINITY : problem.sinks[head];
  const double top = scores.empty() ? sink : std::max(std::ranges::max(scores), sink);
  std::vector<double> sums(size);
  double total = std::isinf(sink) ? 0 : std::exp(sink - top);
  for (int key = 0; key < std::ssize(scores); ++key) {
    if (std::isinf(scores[key])) continue;
    const double weight = std::exp(scores[key] - top);
    const float* v = &problem.sequences[batch].v[(key * problem.key_heads + key_head) * size];
    total += weight;
    for (double& sum : sums) sum += weight * *v++;
  }
  for (const double sum : sums) results.out.push_back(total == 0 ? 0 : static_cast<float>(sum / total));
  results.log_sum_exp.push_back(static_cast<float>(top + std::log(total)));
}

void check_close(const char* what, const Floats& got, const Floats& want, float tolerance) {
  REQUIRE(got.size() == want.size());
  const auto [found, wanted] = std::ranges::mismatch(got, want, [&](float a, float b) {
    return std::isinf(b) ? a == b : std::abs(a - b) <= tolerance * (1 + std::abs(b));
  });
  if (found != got.end()) FAIL(what << "[" << found - got.begin() << "] is " << *found << ", not " << *wanted);
}

}  // namespace

Problem::Problem(const std::vector<std::pair<int, int>>& lengths, int head_size, int heads, int key_heads)
    : head_size(head_size), heads(heads), key_heads(key_heads) {
  std::minstd_rand engine;
  for (const auto& [queries, keys] : lengths) {
    const int key_values = keys * key_heads * head_size;
    sequences.push_back({queries, keys, random_values(queries * heads * head_size, engine),
                         random_values(key_values, engine), random_values(key_values, engine)});
  }
}

Floats Problem::joined(Floats Sequence::*tensor) const {
  Floats all;
  for (const Sequence& sequence : sequences)
    all.insert(all.end(), (sequence.*tensor).begin(), (sequence.*tensor).end());
  return all;
}

bool Problem::sees(int batch, int head, int query, int key) const {
  const Sequence& sequence = sequences[batch];
  const auto [first, end] = sequence.key_range;
  const int position = query + sequence.keys - sequence.queries;
  if (key < first || key >= end || (causal && key > position)) return false;
  if (window > 0 && std::abs(position - key) >= window) return false;
  if (chunk > 0 && lang::floordiv(position - first, chunk) != (key - first) / chunk) return false;
  return !block_mask || block_mask(batch, head / (heads / key_heads), query / mask_block, key / mask_block);
}

bool Problem::is_seen(int batch, int key_head, int key) const {
  for (int query = 0; query < sequences[batch].queries; ++query) {
    if (sees(batch, key_head * (heads / key_heads), query, key)) return true;
  }
  return false;
}

void Problem::narrow_values(int size) {
  for (Sequence& sequence : sequences) {
    int next = 0;
    std::erase_if(sequence.v, [&](float /*value*/) { return next++ % value_size >= size; });
  }
  value_size = size;
}

void Problem::take_values_from_keys(int size) {
  for (Sequence& sequence : sequences) sequence.v = sequence.k;
  narrow_values(size);
  values_in_keys = true;
}

void Problem::quantize(DType cache_dtype) {
  kv_dtype = cache_dtype;
  for (Sequence& sequence : sequences) {
    for (Floats* values : {&sequence.k, &sequence.v})
      std::ranges::transform(*values, values->begin(), [](float value) { return std::round(value * 4) / 4; });
  }
}

void Problem::poison_unseen() {
  for (int index = 0; index < batch(); ++index) {
    for (int row = 0; row < sequences[index].keys * key_heads; ++row) {
      if (is_seen(index, row % key_heads, row / key_heads)) continue;
      std::fill_n(&sequences[index].k[row * head_size], head_size, NAN);
      std::fill_n(&sequences[index].v[row * value_size], value_size, NAN);
    }
  }
}

void check_results(const Problem& problem, const Results& results) {
  Results want;
  for (int batch = 0; batch < problem.batch(); ++batch) {
    for (int query = 0; query < problem.sequences[batch].queries; ++query) {
      for (int head = 0; head < problem.heads; ++head) append_row(problem, batch, head, query, want);
    }
  }
  // Rounding a weight costs up to half an ulp of the largest value, 2, and rounding the result half an ulp of it.
  check_close("out", results.out, want.out, problem.dtype == DType::bf16 ? 0x1p-7F : 0x1p-10F);
  // As accurate as fast_tanh, which a rule may use.
  if (!results.log_sum_exp.empty()) check_close("log_sum_exp", results.log_sum_exp, want.log_sum_exp, 0x1p-11F);
}

Array unwritten(Device device, const Dims& shape, DType dtype) {
  Array array = device.empty(shape, dtype);
  array.assign(Floats(array.size(), sentinel));
  return array;
}

}  // namespace tilejit::test
