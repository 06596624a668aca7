#include "attention/running_attention.hpp"

#include <algorithm>
#include <cstdint>
#include <numbers>

namespace tilejit::kernels {
namespace {

/// What turns a row's scores into exponents of 2, given its largest.
///
/// A weight is exp2(fma(score, factor, -top * factor)), one multiply-add for each score. The rounding error of
/// top * factor is common to the row, so it cancels, as long as it keeps the weights within the range of f16. Up to
/// 2^28 it is at most 8. Beyond that, even the next f32 below the top weighs under 2^-16. So any larger factor gives
/// the same softmax, and a power of two has no rounding error.
T::Expr exponent_factor(const T::Expr& top, float unit) {
  constexpr int limit_bits = 28, exponent_bias = 127, significand_bits = 23;
  constexpr double limit = 1 << limit_bits;
  const double usual = std::min(unit * std::numbers::log2e, 0x1p126);
  const auto is_small = T::abs(top) < static_cast<float>(std::min<double>(limit / usual, -no_top));
  if (usual <= 1) return T::select(is_small, static_cast<float>(usual), 1.0F);
  // The power that brings the top to the limit, where nothing overflows.
  constexpr std::uint32_t exponent_mask = 0xFFU << significand_bits;
  constexpr std::uint32_t sum_of_exponents = std::uint32_t{2 * exponent_bias + limit_bits} << significand_bits;
  const auto power = T::reinterpret(T::f32, sum_of_exponents - (T::reinterpret(T::u32, top) & exponent_mask));
  return T::select(is_small, static_cast<float>(usual), T::abs(power));  // shows the compiler that sums only decay
}

}  // namespace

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
  const auto factor = T::alloc_fragment({rows_}, T::f32, "factor"), shift = T::alloc_fragment({rows_}, T::f32, "shift");
  T::reduce_max(scores, shift);
  for (auto i : T::Parallel(rows_)) {
    const auto old_top = top(i);
    top(i) = T::max(old_top, shift(i));
    factor(i) = exponent_factor(top(i), score_unit(heads_, rules_));
    shift(i) = top(i) * factor(i);
    // Rounded as the last shift was, so that its error leaves the sums with it.
    rescale_(i) = T::exp2(old_top * factor(i) - shift(i));
    total(i) *= rescale_(i);
  }
  for (auto [i, j] : T::Parallel(rows_, columns_)) scores(i, j) = T::exp2(T::fma(scores(i, j), factor(i), -shift(i)));
  T::reduce_sum(scores, total, {.clear = false});
  T::copy(scores, weights_);
}

void RunningAttention::finish() const {
  for (auto i : T::Parallel(rows_)) {
    const auto factor = exponent_factor(top(i), score_unit(heads_, rules_));
    const auto error = T::fma(top(i), factor, -(top(i) * factor));
    total(i) *= T::exp2(-error);
    // The top's weight as the values got it, so that a query that sees one key gets exactly its value.
    rescale_(i) = share_of(total(i) * T::cast(heads_.dtype, T::exp2(error)));
  }
  for (auto [i, j] : T::Parallel(rows_, heads_.size)) out(i, j) *= rescale_(i);
}

T::Expr RunningAttention::log_sum_exp(const T::Expr& row) const {
  return T::log(total(row)) + top(row) * score_unit(heads_, rules_);
}

}  // namespace tilejit::kernels
