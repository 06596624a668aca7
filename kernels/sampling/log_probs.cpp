#include <tilejit/blocks/online_softmax.hpp>

#include "sampling/token_groups.hpp"
#include "sampling/trace.hpp"
#include "tensor_if.hpp"

namespace tilejit::kernels {
namespace {

/// The row's largest logit, and the log of its sum of exp(logit - largest). Their sum would round the second away.
struct Normalizer {
  T::Expr top, log_total;

  T::Expr log_prob(const T::Expr& logit) const { return logit - top - log_total; }
};

/// Also fills `group_tops`.
Normalizer read_row(const TokenGroups& groups, const T::Tensor& logits, const T::Expr& row, const T::Tile& group_tops) {
  const int together = groups.together(groups.threads);
  const blocks::OnlineSoftmax softmax(together);
  for (auto round : T::Serial(T::ceildiv(groups.count, together))) {
    const T::Tile tile = groups.alloc(groups.threads, "logits");
    const auto tops = T::alloc_fragment({together}, T::f32, "tops");
    for (auto [i, j] : T::Parallel(together, groups.size))
      tile(i, j) = logits(row, (round * together + i) * groups.size + j);
    T::reduce_max(tile, tops);
    T::copy(tops, group_tops(round * together));
    softmax.update(tile);
  }
  const auto top = T::alloc_fragment({1}, T::f32, "row_top"), total = T::alloc_fragment({1}, T::f32, "row_total");
  T::reduce_max(softmax.top, top);
  for (auto i : T::Parallel(together)) softmax.total(i) *= T::exp(softmax.top(i) - top(0));
  T::reduce_sum(softmax.total, total);
  return {top(0), T::log(total(0))};
}

/// The `count` largest logits, and their tokens. They lie in the groups with the largest tops.
std::pair<T::Tile, T::Tile> find_best(const TokenGroups& groups, const T::Tensor& logits, const T::Expr& row,
                                      const T::Tile& group_tops, int count) {
  const auto best = T::alloc_shared({count}, T::f32, "best");
  const auto chosen = T::alloc_shared({count}, T::i32, "chosen"),
             tokens = T::alloc_shared({count}, T::i32, "best_tokens");
  T::top_k(group_tops, best, chosen);
  const auto near = T::alloc_fragment({count * groups.size}, T::f32, "near");
  const auto token_at = [&](const T::Expr& place) {
    return chosen(place / groups.size) * groups.size + place % groups.size;
  };
  for (auto place : T::Parallel(count * groups.size)) near(place) = logits(row, token_at(place));
  T::top_k(near, best, tokens);
  for (auto i : T::Parallel(count)) tokens(i) = T::select(best(i) > -T::infinity(T::f32), token_at(tokens(i)), -1);
  return {best, tokens};
}

}  // namespace

void trace(const LogProbsParameters& parameters) {
  const TokenGroups groups(parameters.logits.vocabulary);
  const int count = parameters.top, together = groups.together(groups.threads);
  const auto rows = T::dynamic("rows");
  const T::Tensor logits = declare_logits(parameters.logits), tokens("tokens", {rows}, T::i32);
  const T::Tensor log_probs("log_probs", {rows}, T::f32, {.exclusive = true});
  const auto top_tokens = tensor_if(count > 0, "top_tokens", {rows, count}, T::i32);
  const auto top_log_probs = tensor_if(count > 0, "top_log_probs", {rows, count}, T::f32);

  for (auto row : T::Kernel(rows, {.threads = groups.threads, .early_start = true})) {
    const auto group_tops =
        T::alloc_shared({T::ceildiv(std::max(groups.count, count), together) * together}, T::f32, "group_tops");
    T::fill(group_tops, -T::infinity(T::f32));
    const Normalizer normalizer = read_row(groups, logits, row, group_tops);
    const T::Expr token = tokens(row);
    log_probs(row) =
        T::select(token >= 0 && token < parameters.logits.vocabulary, normalizer.log_prob(logits(row, token)), NAN);
    if (count > 0) {
      const auto [best, best_tokens] = find_best(groups, logits, row, group_tops, count);
      T::copy(best_tokens, (*top_tokens)(row, 0));
      for (auto i : T::Parallel(count)) (*top_log_probs)(row, i) = normalizer.log_prob(best(i));
    }
  }
}

}  // namespace tilejit::kernels
