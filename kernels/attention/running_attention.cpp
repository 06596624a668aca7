#include "attention/running_attention.hpp"

#include <numbers>

namespace tilejit::kernels {

using std::numbers::ln2_v;
using std::numbers::log2e_v;

T::Expr finite_top(const T::Expr& top) { return T::select(top == -T::infinity(T::f32), 0, top); }

T::Expr share_of(const T::Expr& total) { return T::select(total == 0, 0, 1 / total); }

// Plain scores are scaled and shifted by one fused multiply-add. A rule may return something like -1e30, whose rounding
// error in that product would overflow exp2, so its scores are shifted first.
RunningAttention::RunningAttention(const Heads& heads, const AttentionRules& rules, int rows, int columns)
    : q(T::alloc_shared({rows, heads.size}, heads.dtype, "q_tile")),
      k(T::alloc_shared({columns, heads.size}, heads.dtype, "k_tile")),
      v(T::alloc_shared({columns, heads.size}, heads.dtype, "v_tile")),
      out(T::alloc_fragment({rows, heads.size}, T::f32, "out_tile")),
      rules_(rules),
      rows_(rows),
      columns_(columns),
      head_size_(heads.size),
      scale_(heads.score_scale()),
      inner_(rules.score ? 1 : scale_ * log2e_v<float>),
      outer_(rules.score ? log2e_v<float> : 1),
      scores_(T::alloc_fragment({rows, columns}, T::f32, "scores")),
      weights_(has_few_rows() ? T::alloc_shared({rows, columns}, heads.dtype, "weights")
                              : T::alloc_fragment({rows, columns}, heads.dtype, "weights")),
      top_(T::alloc_fragment({rows}, T::f32, "top")),
      total_(T::alloc_fragment({rows}, T::f32, "total")),
      rescale_(T::alloc_fragment({rows}, T::f32, "rescale")) {
  T::clear(out);
  T::clear(total_);
  T::fill(top_, -T::infinity(T::f32));
}

void RunningAttention::attend(const Step& step) const {
  const T::WarpPolicy policy = has_few_rows() ? T::WarpPolicy::automatic : T::WarpPolicy::rows;
  T::gemm(q, k, scores_, {.transpose_b = true, .clear_accum = true, .policy = policy});
  apply_rules(step);
  T::If(step.hides_some, [&] {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores_(i, j) = T::select(step.is_visible(i, j), scores_(i, j), -T::infinity(T::f32));
    }
  });
  update_softmax();
  for (auto [i, j] : T::Parallel(rows_, head_size_)) out(i, j) *= rescale_(i);
  T::gemm(weights_, v, out, {.policy = policy});
}

void RunningAttention::apply_rules(const Step& step) const {
  if (rules_.score) {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores_(i, j) = rules_.score(scores_(i, j) * scale_, step.position(i, j));
    }
  }
  if (rules_.mask) {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores_(i, j) = T::select(rules_.mask(step.position(i, j)), scores_(i, j), -T::infinity(T::f32));
    }
  }
}

void RunningAttention::update_softmax() const {
  const auto shift = T::alloc_fragment({rows_}, T::f32, "shift");
  T::reduce_max(scores_, shift);
  for (auto i : T::Parallel(rows_)) {
    const auto old_top = top_(i);
    top_(i) = T::max(old_top, shift(i) * inner_);
    shift(i) = finite_top(top_(i));
    rescale_(i) = T::exp2((old_top - shift(i)) * outer_);
    total_(i) *= rescale_(i);
  }
  for (auto [i, j] : T::Parallel(rows_, columns_)) {
    scores_(i, j) = T::exp2((scores_(i, j) * inner_ - shift(i)) * outer_);
  }
  T::reduce_sum(scores_, total_, {.clear = false});
  T::copy(scores_, weights_);
}

void RunningAttention::finish() const {
  for (auto i : T::Parallel(rows_)) rescale_(i) = share_of(total_(i));
  for (auto [i, j] : T::Parallel(rows_, head_size_)) out(i, j) *= rescale_(i);
}

T::Expr RunningAttention::log_sum_exp(const T::Expr& row) const {
  return T::log(total_(row)) + top_(row) * (outer_ * ln2_v<float>);
}

}  // namespace tilejit::kernels
