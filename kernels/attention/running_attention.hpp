#pragma once
#include <functional>
#include <limits>
#include <tilejit/kernels/attention_rules.hpp>

#include "attention/host/heads.hpp"

namespace tilejit::kernels {

namespace T = lang;

/// A tile of queries that meets its keys a tile at a time, with the online softmax. It lives inside a kernel.
/// For each tile the caller fills `k` and `v`, and calls `find_scores` and then `add_values`.
class RunningAttention {
 public:
  /// What the caller knows about one tile of scores. Both lambdas take a row and a column of it.
  struct Step {
    std::function<ScorePosition(const T::Expr&, const T::Expr&)> position;
    std::function<T::Expr(const T::Expr&, const T::Expr&)> is_visible;
    T::Expr hides_some;  ///< Where this is false, `is_visible` isn't asked.
  };

  RunningAttention(const Heads& heads, const AttentionRules& rules, int rows, int columns);

  /// A hidden score is -inf.
  void find_scores(const Step& step) const;
  /// Zeroes the values that none of the first `queries` rows sees, since a weight of 0 wouldn't hide a NaN.
  void clear_unseen_values(const T::Expr& queries) const;
  void add_values() const;
  /// Makes `out` the result, and `total` the sum of exp(score - top).
  void finish() const;
  T::Expr log_sum_exp(const T::Expr& row) const;

  const T::Tile q, k, v, out;
  /// All in units of `score_unit`. A row that has seen no key has the top `no_top` and a total of 0.
  const T::Tile scores, top, total;

 private:
  /// The compiler may transpose such products, if the weights are in shared memory.
  bool has_few_rows() const { return rows_ < 64; }
  T::WarpPolicy policy() const { return has_few_rows() ? T::WarpPolicy::automatic : T::WarpPolicy::rows; }
  void apply_rules(const Step& step) const;
  void update_softmax() const;

  const Heads& heads_;
  const AttentionRules& rules_;
  int rows_, columns_;
  T::Tile weights_, rescale_;
};

/// Finite, so that subtracting it from -inf gives no NaN.
inline constexpr float no_top = std::numeric_limits<float>::lowest();

/// Plain scores are kept unscaled, and those of a score rule as it returns them.
float score_unit(const Heads& heads, const AttentionRules& rules);
/// 1 / total, or 0 for a row that has seen no key.
T::Expr share_of(const T::Expr& total);

}  // namespace tilejit::kernels
