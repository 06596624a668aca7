#include "sampling/adjustments.hpp"

namespace tilejit::kernels {

std::optional<T::Tensor> Adjustments::declare_tokens(bool is_given, const std::string& name) const {
  if (!is_given) return std::nullopt;
  return T::Tensor(name, {rows_, T::dynamic(name + " length")}, T::i32, {.outside = -1});
}

void Adjustments::apply(const T::Tile& logits, const T::Expr& row, const T::Expr& first, int threads) const {
  const int groups = logits.shape()[0], size = logits.shape()[1];
  if (bias_) {
    for (auto [i, j] : T::Parallel(groups, size)) logits(i, j) += (*bias_)(row, first + i * size + j);
  }
  if (history_ || prompt_) penalize(logits, row, first, threads);
  if (!allowed_) return;
  for (auto [i, j] : T::Parallel(groups, size)) {
    const auto is_allowed = ((*allowed_)(row, (first + i * size + j) / 32) >> j % 32 & 1) != 0;
    logits(i, j) = T::select(is_allowed, logits(i, j), -T::infinity(T::f32));
  }
}

void Adjustments::penalize(const T::Tile& logits, const T::Expr& row, const T::Expr& first, int threads) const {
  const int groups = logits.shape()[0], size = logits.shape()[1];
  const auto counts_of = [&](const std::optional<T::Tensor>& tokens, const std::string& name) {
    T::Tile counts = T::alloc_shared({groups * size}, T::i32, name + "_counts");
    T::clear(counts);
    constexpr int in_flight = 4;
    for (auto round : T::Serial(T::ceildiv(T::dynamic(name + " length"), threads * in_flight))) {
      for (auto i : T::Parallel(threads * in_flight)) {
        const auto place = T::cast(T::u32, (*tokens)(row, round * threads * in_flight + i)) - T::cast(T::u32, first);
        T::If(place < groups * size, [&] { T::atomic_add(counts(place), 1); });
      }
    }
    return std::optional(counts);
  };
  const auto generated = history_ ? counts_of(history_, "history") : std::nullopt;
  const auto prompted = prompt_ ? counts_of(prompt_, "prompt") : std::nullopt;

  const auto repetition = setting_or(repetition_, row, 1.0F), frequency = setting_or(frequency_, row, 0.0F),
             presence = setting_or(presence_, row, 0.0F);
  const auto are_good = repetition > 0 && repetition + T::abs(frequency) + T::abs(presence) < T::infinity(T::f32);
  T::expect(are_good,
            "the penalties must be finite, and repetition_penalty positive (row, repetition, frequency, presence)", row,
            repetition, frequency, presence);
  for (auto [i, j] : T::Parallel(groups, size)) {
    const auto count_in = [&, i = i, j = j](const std::optional<T::Tile>& counts) {
      return counts ? T::Expr((*counts)(i * size + j)) : T::Expr(0);
    };
    const T::Expr logit = logits(i, j), count = count_in(generated);
    const auto unrepeated = T::select(count > 0 || count_in(prompted) > 0,
                                      T::select(logit < 0, logit * repetition, logit / repetition), logit);
    logits(i, j) = T::select(are_good, unrepeated - T::select(count > 0, frequency * count + presence, 0), NAN);
  }
}

}  // namespace tilejit::kernels
