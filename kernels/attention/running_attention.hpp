#pragma once
#include <functional>
#include <tilejit/kernels/attention_rules.hpp>

#include "attention/heads.hpp"

namespace tilejit::kernels {

namespace T = lang;

/// A tile of queries that meets its keys a tile at a time, with the online softmax. It lives inside a kernel.
class RunningAttention {
 public:
  /// What the caller knows about one tile of scores. Both lambdas take a row and a column of it.
  struct Step {
    std::function<ScorePosition(const T::Expr&, const T::Expr&)> position;
    std::function<T::Expr(const T::Expr&, const T::Expr&)> is_visible;
    T::Expr hides_some;  ///< Where this is false, `is_visible` isn't asked.
  };

  RunningAttention(const Heads& heads, const AttentionRules& rules, int rows, int columns);

  /// Takes in the keys and values that the caller has copied to `k` and `v`.
  void attend(const Step& step) const;
  /// Makes `out` the result.
  void finish() const;
  T::Expr log_sum_exp(const T::Expr& row) const;

  const T::Tile q, k, v, out;

 private:
  /// The compiler may transpose such products, if the weights are in shared memory.
  bool has_few_rows() const { return rows_ < 64; }
  void apply_rules(const Step& step) const;
  void update_softmax() const;

  const AttentionRules& rules_;
  int rows_, columns_, head_size_;
  float scale_;
  /// A weight is exp2((score * inner - top) * outer). One of the two is 1.
  float inner_, outer_;
  T::Tile scores_, weights_, top_, total_, rescale_;
};

/// `top`, or 0 for a row that has seen no key, so that subtracting it from -inf gives no NaN.
T::Expr finite_top(const T::Expr& top);
/// 1 / total, or 0 for a row that has seen no key.
T::Expr share_of(const T::Expr& total);

}  // namespace tilejit::kernels
