// Lesson 17: MLA decode, as in DeepSeek's models. Lesson 10's loop over a paged KV cache, with the heads as its rows.
//
// One tile is both the keys and the values, and the output takes half of an SM's registers.
// The kernel is in mla_decode.hpp.
#include <numeric>

#include "lesson.hpp"
#include "mla_decode.hpp"

void lesson(const tilejit::Device& device) {
  using mla_decode::key_size, mla_decode::value_size, mla_decode::page_size;
  const int heads = 16, batch = 3, pages_each = 3, pages = batch * pages_each;
  const float scale = 1 / std::sqrt(192.F);
  const std::vector<int> lengths{135, 0, 7}, block_table{4, 8, 1, 0, 2, 3, 7, 5, 6};
  const auto q = random_reals(batch * heads * key_size);
  auto cache = random_reals(pages * page_size * key_size);

  std::vector<double> expected;
  for (int sequence = 0; sequence < batch; ++sequence) {
    const auto row = [&](int token) {
      return &cache[(block_table[sequence * pages_each + token / page_size] * page_size + token % page_size) *
                    key_size];
    };
    for (int token = lengths[sequence]; token < pages_each * page_size; ++token) std::fill_n(row(token), key_size, NAN);
    for (int head = 0; head < heads; ++head) {
      const float* query = &q[(sequence * heads + head) * key_size];
      std::vector<double> mix(value_size);
      double sum = 0;
      for (int token = 0; token < lengths[sequence]; ++token) {
        const double weight = std::exp(std::inner_product(query, query + key_size, row(token), 0.0) * scale);
        sum += weight;
        for (int j = 0; j < value_size; ++j) mix[j] += weight * row(token)[j];
      }
      for (const double value : mix) expected.push_back(sum > 0 ? value / sum : 0);
    }
  }

  const tilejit::Jit jit("mla_decode", mla_decode::kernel);
  const auto outputs =
      jit(heads, scale)
          .apply(device.upload(q, {batch, heads, key_size}, T::bf16),
                 device.upload(cache, {pages, page_size, key_size}, T::bf16),
                 device.upload(block_table, {batch, pages_each}, T::i32), device.upload(lengths, {batch}, T::i32));
  check("Out", outputs[0], expected, 5e-3);
}

int main(int argc, char** argv) { return run_lesson(argc, argv, lesson); }
