#include "attention/running_attention.hpp"

namespace tilejit::kernels {
namespace {

T::Tile cleared(const T::Tile& tile) {
  T::clear(tile);
  return tile;
}

/// What turns an element of `scores` into the score that a rule is given.
float unit_of(const Heads& heads) { return heads.soft_cap > 0 ? heads.soft_cap : heads.score_scale(); }

T::Expr scale_of(const std::optional<T::Tensor>& scales, const T::Expr& key_head) {
  return scales ? T::Expr((*scales)(key_head)) : T::Expr(1.0F);
}

}  // namespace

RunningAttention::RunningAttention(const Heads& heads, const SideInputs& inputs, const TileShape& shape,
                                   const T::Expr& key_head)
    : key_width(shape.width(heads.size)),
      value_width(shape.width(heads.value_size)),
      q(T::alloc_shared({shape.rows, shape.stored_width(heads.size)}, heads.dtype, "q_tile")),
      k(T::alloc_shared({shape.columns, shape.stored_width(heads.size)}, heads.kv_dtype, "k_tile")),
      v(heads.values_in_keys
            ? k
            : T::alloc_shared({shape.columns, shape.stored_width(heads.value_size)}, heads.kv_dtype, "v_tile")),
      out(cleared(T::alloc_fragment({shape.rows, value_width}, T::f32, "out_tile"))),
      scores(T::alloc_fragment({shape.rows, shape.columns}, T::f32, "scores")),
      weights(shape.splits_rows(heads) ? T::alloc_fragment({shape.rows, shape.columns}, heads.dtype, "weights")
                                       : T::alloc_shared({shape.rows, shape.columns}, heads.dtype, "weights")),
      softmax(shape.rows, scale_for(heads, inputs.rules)),
      heads_(heads),
      inputs_(inputs),
      shape_(shape),
      k_scale_(scale_of(inputs.k_scale, key_head)),
      v_scale_(scale_of(inputs.v_scale, key_head)) {}

float RunningAttention::scale_for(const Heads& heads, const AttentionRules& rules) {
  return rules.score ? 1 : unit_of(heads);
}

// A sink is a key that came first, and whose value is zero.
void RunningAttention::add_sinks(const std::function<T::Expr(const T::Expr&)>& head_of,
                                 const T::Expr& is_wanted) const {
  if (!inputs_.sinks) return;
  constexpr float no_top = blocks::OnlineSoftmax::no_top;
  for (auto i : T::Parallel(shape_.rows)) {
    const auto score = (*inputs_.sinks)(head_of(i)) / softmax.scale();
    const auto counts = is_wanted && !(score < no_top);
    softmax.top(i) = T::select(counts, T::min(score, -no_top), no_top);
    softmax.total(i) = T::select(counts, T::select(score == score, 1, score), 0);
  }
}

void RunningAttention::find_scores(const Step& step) const {
  const auto used = T::slice(0, key_width);
  T::gemm(q(T::all, used), k(T::all, used), scores, {.transpose_b = true, .clear_accum = true, .policy = policy()});
  apply_rules(step);
  T::If(step.hides_some, [&] {
    for (auto [i, j] : T::Parallel(shape_.rows, shape_.columns)) {
      scores(i, j) = T::select(step.is_visible(i, j), scores(i, j), -T::infinity(T::f32));
    }
    if (step.after_hiding) step.after_hiding();
  });
}

void RunningAttention::apply_rules(const Step& step) const {
  const auto replace = [&](const auto& score_at) {
    for (auto [i, j] : T::Parallel(shape_.rows, shape_.columns)) scores(i, j) = score_at(scores(i, j), i, j);
  };
  const AttentionRules& rules = inputs_.rules;
  if (heads_.soft_cap > 0) {
    const auto factor = k_scale_ * (heads_.score_scale() / heads_.soft_cap);
    replace([&](const T::Expr& score, const auto&...) { return T::fast_tanh(score * factor); });
  } else if (inputs_.k_scale) {
    replace([&](const T::Expr& score, const auto&...) { return score * k_scale_; });
  }
  if (rules.score) {
    replace([&](const T::Expr& score, const T::Expr& i, const T::Expr& j) {
      return rules.score(score * unit_of(heads_), step.position(i, j));
    });
  }
  if (rules.mask) {
    replace([&](const T::Expr& score, const T::Expr& i, const T::Expr& j) {
      return T::select(rules.mask(step.position(i, j)), score, -T::infinity(T::f32));
    });
  }
}

void RunningAttention::clear_unseen_values(const T::Expr& queries) const {
  const int rows = shape_.rows, columns = shape_.columns;
  const auto sees = T::alloc_fragment({rows, columns}, T::i32, "sees");
  const auto seen = T::alloc_shared({columns}, T::i32, "seen");
  for (auto [i, j] : T::Parallel(rows, columns)) sees(i, j) = i < queries && scores(i, j) != -T::infinity(T::f32);
  T::reduce_max(sees, seen, {.dim = 0});
  for (auto [j, column] : T::Parallel(columns, value_width)) v(j, column) = T::select(seen(j) != 0, v(j, column), 0);
}

void RunningAttention::add_values() const {
  softmax.update(scores);
  T::copy(scores, weights);
  softmax.rescale(out);
  T::gemm(weights, v(T::all, T::slice(0, value_width)), out, {.policy = policy()});
}

void RunningAttention::finish() const {
  softmax.normalize(out);
  if (!inputs_.v_scale) return;
  for (auto [i, j] : T::Parallel(shape_.rows, value_width)) out(i, j) *= v_scale_;
}

}  // namespace tilejit::kernels
