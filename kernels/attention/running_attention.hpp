#pragma once
#include <functional>
#include <tilejit/blocks/online_softmax.hpp>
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

  const T::Tile q, k, v, out;
  const T::Tile scores;  ///< Plain ones are kept unscaled, and those of a score rule as it returns them.
  const T::Tile weights;
  const blocks::OnlineSoftmax softmax;

 private:
  void apply_rules(const Step& step) const;

  const Heads& heads_;
  const AttentionRules& rules_;
  int rows_, columns_;
};

}  // namespace tilejit::kernels
