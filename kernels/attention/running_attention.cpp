#include "attention/running_attention.hpp"

#include <algorithm>
#include <numbers>

namespace tilejit::kernels {

float score_unit(const Heads& heads, const AttentionRules& rules) { return rules.score ? 1 : heads.score_scale(); }

T::Expr share_of(const T::Expr& total) { return T::select(total == 0, 0, 1 / total); }

RunningAttention::RunningAttention(const Heads& heads, const AttentionRules& rules, int rows, int columns)
    : q(T::alloc_shared({rows, heads.size}, heads.dtype, "q_tile")),
      k(T::alloc_shared({columns, heads.size}, heads.dtype, "k_tile")),
      v(T::alloc_shared({columns, heads.size}, heads.dtype, "v_tile")),
      out(T::alloc_fragment({rows, heads.size}, T::f32, "out_tile")),
      scores(T::alloc_fragment({rows, columns}, T::f32, "scores")),
      top(T::alloc_fragment({rows}, T::f32, "top")),
      total(T::alloc_fragment({rows}, T::f32, "total")),
      heads_(heads),
      rules_(rules),
      rows_(rows),
      columns_(columns),
      weights_(has_few_rows() ? T::alloc_shared({rows, columns}, heads.dtype, "weights")
                              : T::alloc_fragment({rows, columns}, heads.dtype, "weights")),
      rescale_(T::alloc_fragment({rows}, T::f32, "rescale")) {
  T::clear(out);
  T::clear(total);
  T::fill(top, no_top);
}

void RunningAttention::find_scores(const Step& step) const {
  T::gemm(q, k, scores, {.transpose_b = true, .clear_accum = true, .policy = policy()});
  apply_rules(step);
  T::If(step.hides_some, [&] {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores(i, j) = T::select(step.is_visible(i, j), scores(i, j), -T::infinity(T::f32));
    }
  });
}

void RunningAttention::apply_rules(const Step& step) const {
  if (rules_.score) {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores(i, j) = rules_.score(scores(i, j) * heads_.score_scale(), step.position(i, j));
    }
  }
  if (rules_.mask) {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores(i, j) = T::select(rules_.mask(step.position(i, j)), scores(i, j), -T::infinity(T::f32));
    }
  }
}

void RunningAttention::clear_unseen_values(const T::Expr& queries) const {
  const auto sees = T::alloc_fragment({rows_, columns_}, T::i32, "sees");
  const auto seen = T::alloc_shared({columns_}, T::i32, "seen");
  for (auto [i, j] : T::Parallel(rows_, columns_)) sees(i, j) = i < queries && scores(i, j) != -T::infinity(T::f32);
  T::reduce_max(sees, seen, {.dim = 0});
  for (auto [j, column] : T::Parallel(columns_, heads_.size)) v(j, column) = T::select(seen(j) != 0, v(j, column), 0);
}

void RunningAttention::add_values() const {
  update_softmax();
  for (auto [i, j] : T::Parallel(rows_, heads_.size)) out(i, j) *= rescale_(i);
  T::gemm(weights_, v, out, {.policy = policy()});
}

void RunningAttention::update_softmax() const {
  const float to_base_2 = std::min(score_unit(heads_, rules_) * std::numbers::log2e_v<float>, -no_top);
  const auto tile_top = T::alloc_fragment({rows_}, T::f32, "tile_top");
  T::reduce_max(scores, tile_top);
  for (auto i : T::Parallel(rows_)) {
    const auto old_top = top(i);
    top(i) = T::max(old_top, tile_top(i));
    rescale_(i) = T::exp2((old_top - top(i)) * to_base_2);
    total(i) *= rescale_(i);
  }
  for (auto [i, j] : T::Parallel(rows_, columns_))
    scores(i, j) = T::exp2(scores(i, j) * to_base_2 - top(i) * to_base_2);
  T::reduce_sum(scores, total, {.clear = false});
  T::copy(scores, weights_);
}

void RunningAttention::finish() const {
  for (auto i : T::Parallel(rows_)) rescale_(i) = share_of(total(i));
  for (auto [i, j] : T::Parallel(rows_, heads_.size)) out(i, j) *= rescale_(i);
}

T::Expr RunningAttention::log_sum_exp(const T::Expr& row) const {
  return T::log(total(row)) + top(row) * score_unit(heads_, rules_);
}

}  // namespace tilejit::kernels
