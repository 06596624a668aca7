// Cross-entropy over a vocabulary, with its gradient, from one read of the logits.
//
//   Logits [rows, vocabulary] bf16, Labels [rows] i32
//   Losses [rows] f32                 = log(sum(exp(logits))) - logits[label]
//   Gradient [rows, vocabulary] bf16  = softmax(logits) - one_hot(label)
//
// A row whose label is negative is ignored: both results are 0. A row waits in the shared memory of a cluster of
// `blocks`, which reduce together. With small parts, some blocks on each SM are loading while others compute.
// More than one block needs sm_90.
#pragma once
#include <algorithm>
#include <numbers>
#include <tilejit/lang.hpp>

namespace cross_entropy {

namespace T = tilejit::lang;

inline void kernel(int vocabulary, int blocks, int threads) {
  const auto rows = T::dynamic("rows");
  const T::Tensor Logits("Logits", {rows, vocabulary}, T::bf16), Labels("Labels", {rows}, T::i32);
  const T::Tensor Losses("Losses", {rows}, T::f32), Gradient("Gradient", {rows, vocabulary}, T::bf16);
  const int step = 8 * threads;  // 16 bytes for each
  const int steps = T::ceildiv(vocabulary, blocks * step), width = steps * step;
  constexpr float to_base_2 = std::numbers::log2e_v<float>;

  for (auto [part, row] : T::Kernel(blocks, rows, {.threads = threads, .cluster = blocks})) {
    const auto logits = T::alloc_shared({width}, T::bf16, "logits");
    const auto partial = T::alloc_fragment({step}, T::f32, "partial");
    const auto peak = T::alloc_fragment({1}, T::f32, "peak"), sum = T::alloc_fragment({1}, T::f32, "sum");
    const auto first = part * width;
    const auto label = Labels(row);
    const auto for_each_logit = [&](const auto& body) {
      for (auto s : T::Serial(steps)) {
        for (auto j : T::Parallel(step)) body(j, logits(s * step + j), first + s * step + j);
      }
    };
    const auto weight = [&](const T::Expr& logit) { return T::exp2(logit * to_base_2 - peak(0) * to_base_2); };

    T::copy(Logits(row, first), logits);
    for (auto j :
         T::Parallel(std::max(blocks * width - vocabulary, 1))) {  // An asynchronous copy pads only with zeros.
      const auto place = vocabulary + j - first;
      T::If(place >= 0 && place < width, [&] { logits(place) = -T::infinity(T::f32); });
    }
    T::fill(partial, -T::infinity(T::f32));
    for_each_logit([&](auto j, auto logit, auto) { partial(j) = T::max(partial(j), logit); });
    T::reduce_max(partial, peak, {.cluster = true});
    T::clear(partial);
    for_each_logit([&](auto j, auto logit, auto) { partial(j) += weight(logit); });
    T::reduce_sum(partial, sum, {.cluster = true});

    const auto factor = T::select(label < 0, 0, 1 / sum(0));
    for_each_logit([&](auto, auto logit, auto column) {
      Gradient(row, column) = weight(logit) * factor + T::select(column == label, -1.0F, 0.0F);
    });
    T::If(part == 0, [&] { Losses(row) = T::select(label < 0, 0, T::log(sum(0)) + (peak(0) - Logits(row, label))); });
  }
}

}  // namespace cross_entropy
