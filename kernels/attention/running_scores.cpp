#include "attention/running_scores.hpp"

namespace tilejit::kernels {
namespace {

/// What turns an element of `scores` into the score that a rule is given.
float unit_of(const Heads& heads) { return heads.soft_cap > 0 ? heads.soft_cap : heads.score_scale(); }

}  // namespace

RunningScores::RunningScores(const Heads& heads, const SideInputs& inputs, const TileShape& shape,
                             const T::Expr& key_head)
    : scores(T::alloc_fragment({shape.rows, shape.columns}, T::f32, "scores")),
      softmax(shape.rows, scale_for(heads, inputs.rules)),
      heads_(heads),
      inputs_(inputs),
      shape_(shape),
      k_scale_(scale_of(inputs.k_scale, key_head)) {}

float RunningScores::scale_for(const Heads& heads, const AttentionRules& rules) {
  return rules.score ? 1 : unit_of(heads);
}

// A sink is a key that came first, and whose value is zero.
void RunningScores::add_sinks(const std::function<T::Expr(const T::Expr&)>& head_of, const T::Expr& is_wanted) const {
  if (!inputs_.sinks) return;
  constexpr float no_top = blocks::OnlineSoftmax::no_top;
  for (auto i : T::Parallel(shape_.rows)) {
    const auto score = (*inputs_.sinks)(head_of(i)) / softmax.scale();
    const auto counts = is_wanted && !(score < no_top);
    softmax.top(i) = T::select(counts, T::min(score, -no_top), no_top);
    softmax.total(i) = T::select(counts, T::select(score == score, 1, score), 0);
  }
}

void RunningScores::adjust(const Step& step) const {
  apply_rules(step);
  T::If(step.hides_some, [&] {
    for (auto [i, j] : T::Parallel(shape_.rows, shape_.columns)) {
      scores(i, j) = T::select(step.is_visible(i, j), scores(i, j), -T::infinity(T::f32));
    }
    if (step.after_hiding) step.after_hiding();
  });
}

void RunningScores::apply_rules(const Step& step) const {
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

}  // namespace tilejit::kernels
