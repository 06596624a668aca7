#include "moe/route.hpp"

#include <bit>
#include <limits>

#include "float_keys.hpp"
#include "tensor_if.hpp"

namespace tilejit::kernels {
namespace {

// Choices are made on integer keys, so that two can lie below every score, -inf included.
constexpr int taken_key = std::numeric_limits<int>::min(), barred_key = taken_key + 1,
              nan_key = std::numeric_limits<int>::max();

/// A NaN is the highest, so that it is chosen and shows.
T::Expr key_of(const T::Expr& score) { return T::select(score != score, nan_key, key_of_number(score)); }

/// Gives `count` of each row's keys their ranks and the others -1, and uses the keys up.
T::Tile rank_best(const T::Tile& keys, int count) {
  const int rows = keys.shape()[0], columns = keys.shape()[1];
  T::Tile ranks = T::alloc_fragment({rows, columns}, T::i32, "ranks");
  const T::Tile best = T::alloc_fragment({rows}, T::i32, "best"), chosen = T::alloc_fragment({rows}, T::i32, "chosen");
  T::fill(ranks, -1);
  for (auto rank : T::Serial(count)) {
    T::reduce_argmax(keys, best, chosen);
    for (auto [i, j] : T::Parallel(rows, columns)) {
      ranks(i, j) = T::select(j == chosen(i), rank, ranks(i, j));
      keys(i, j) = T::select(j == chosen(i), taken_key, keys(i, j));
    }
  }
  return ranks;
}

}  // namespace

Routing::Routing(const Router& router, int top_k, const T::Expr& tokens)
    : router_(router),
      top_k_(top_k),
      tokens_(tokens),
      logits_("logits", {tokens, router.experts}, router.dtype, {.exclusive = true}),
      bias_(tensor_if(router.bias, "router_bias", {router.experts}, T::f32, {})) {}

int Routing::lanes() const {
  return static_cast<int>(std::min(std::bit_ceil(static_cast<unsigned>(T::ceildiv(router_.experts, 4))), 32U));
}

void Routing::trace(const Choices& choices) const {
  constexpr int threads = 128;
  const int together = threads / lanes();
  for (auto block : T::Kernel(T::ceildiv(tokens_, together), {.threads = threads, .early_start = true}))
    route(choices, block * together, threads);
}

void Routing::route_all(const Choices& choices, int threads) const {
  const int together = threads / lanes();
  for (auto round : T::Serial(T::ceildiv(tokens_, together))) route(choices, round * together, threads);
}

/// The order of a token's sums is the same in a block of any size.
T::Tile Routing::alloc(int threads, DType dtype, std::string_view name) const {
  const int each = T::ceildiv(router_.experts, lanes());
  T::Tile tile = T::alloc_fragment({threads / lanes(), router_.experts}, dtype, name);
  T::annotate_layout(tile, {.threads = {{lanes(), 1, each}, {threads / lanes(), 0, 1}}, .registers = {{each, 1, 1}}});
  return tile;
}

void Routing::route(const Choices& choices, const T::Expr& first_token, int threads) const {
  const int rows = threads / lanes(), experts = router_.experts;
  const T::Tile scores = alloc(threads, T::f32, "scores"), keys = alloc(threads, T::i32, "keys");
  T::copy(logits_(first_token, 0), scores);
  // Without a bias or groups the logits decide, since scores may round to one value.
  const bool logits_decide = !bias_ && router_.top_groups == router_.groups;
  if (!logits_decide) score(scores);
  for (auto [i, j] : T::Parallel(rows, experts)) keys(i, j) = key_of(bias_ ? scores(i, j) + (*bias_)(j) : scores(i, j));
  if (logits_decide) score(scores);
  if (router_.top_groups < router_.groups) keep_best_groups(keys);
  const T::Tile ranks = rank_best(keys, top_k_);

  const T::Tile total = T::alloc_fragment({rows}, T::f32, "total");
  if (router_.renormalize) {
    for (auto [i, j] : T::Parallel(rows, experts)) scores(i, j) = T::select(ranks(i, j) >= 0, scores(i, j), 0);
    T::reduce_sum(scores, total);
  }
  for (auto [i, j] : T::Parallel(rows, experts)) {
    T::If(ranks(i, j) >= 0, [&, i = i, j = j] {
      constexpr float tiny = 1e-20F;  // for scores that are all 0
      choices.experts(first_token + i, ranks(i, j)) = j;
      choices.weights(first_token + i, ranks(i, j)) =
          (router_.renormalize ? scores(i, j) / (total(i) + tiny) : scores(i, j)) * scale_;
    });
  }
}

void Routing::score(const T::Tile& scores) const {
  const int rows = scores.shape()[0], experts = router_.experts;
  if (router_.scoring == RouteScoring::sigmoid) {
    for (auto [i, j] : T::Parallel(rows, experts)) scores(i, j) = T::sigmoid(scores(i, j));
    return;
  }
  const T::Tile top = T::alloc_fragment({rows}, T::f32, "top"), sum = T::alloc_fragment({rows}, T::f32, "sum");
  T::reduce_max(scores, top);
  for (auto [i, j] : T::Parallel(rows, experts)) scores(i, j) = T::exp(scores(i, j) - top(i));
  T::reduce_sum(scores, sum);
  for (auto [i, j] : T::Parallel(rows, experts)) scores(i, j) /= sum(i);
}

void Routing::keep_best_groups(const T::Tile& keys) const {
  const int rows = keys.shape()[0], groups = router_.groups, size = router_.experts / groups;
  const T::Tile members = T::alloc_fragment({rows, groups, size}, T::i32, "members");
  const T::Tile best = T::alloc_fragment({rows, groups}, T::i32, "best"),
                chosen = T::alloc_fragment({rows, groups}, T::i32, "chosen");
  const T::Tile sums = T::alloc_fragment({rows, groups}, T::f32, "sums");
  T::copy(T::reshape(keys, {rows, groups, size}), members);
  T::clear(sums);
  for (int round = 0; round < router_.group_top; ++round) {
    T::reduce_argmax(members, best, chosen);
    for (auto [i, group] : T::Parallel(rows, groups)) sums(i, group) += number_of_key(best(i, group));
    for (auto [i, group, j] : T::Parallel(rows, groups, size))
      members(i, group, j) = T::select(j == chosen(i, group), taken_key, members(i, group, j));
  }
  for (auto [i, group] : T::Parallel(rows, groups)) best(i, group) = key_of(sums(i, group));
  const T::Tile ranks = rank_best(best, router_.top_groups);
  for (auto [i, j] : T::Parallel(rows, router_.experts))
    keys(i, j) = T::select(ranks(i, j / size) >= 0, keys(i, j), barred_key);
}

}  // namespace tilejit::kernels
