#pragma once
#include <functional>
#include <tilejit/blocks/online_softmax.hpp>

#include "attention/host/tile_shape.hpp"
#include "attention/side_inputs.hpp"

namespace tilejit::kernels {

/// A tile of queries that meets its keys a tile at a time, with the online softmax. It lives inside a kernel.
/// For each tile the caller fills `k` and `v`, and calls `find_scores` and then `add_values`.
class RunningAttention {
 public:
  /// What the caller knows about one tile of scores. Both lambdas take a row and a column of it.
  struct Step {
    std::function<ScorePosition(const T::Expr&, const T::Expr&)> position;
    std::function<T::Expr(const T::Expr&, const T::Expr&)> is_visible;
    T::Expr hides_some;                            ///< Where this is false, `is_visible` isn't asked.
    std::function<void()> after_hiding = nullptr;  ///< More work for such a tile.
  };

  RunningAttention(const Heads& heads, const SideInputs& inputs, const TileShape& shape, const T::Expr& key_head);

  /// The softmax's scale.
  static float scale_for(const Heads& heads, const AttentionRules& rules);

  /// Before the first tile of keys. `head_of` takes a row.
  void add_sinks(const std::function<T::Expr(const T::Expr&)>& head_of, const T::Expr& is_wanted) const;
  /// A hidden score is -inf.
  void find_scores(const Step& step) const;
  /// Zeroes the values that none of the first `queries` rows sees, since a weight of 0 wouldn't hide a NaN.
  void clear_unseen_values(const T::Expr& queries) const;
  void add_values() const;
  /// Makes `out` the result.
  void finish() const;

  const int key_width, value_width;  ///< What the GEMMs take. The tiles have zeros past the head sizes.
  const T::Tile q, k;
  const T::Tile v;  ///< Is `k` if the values are in the keys.
  const T::Tile out;
  const T::Tile scores;  ///< Plain ones are kept unscaled, and those of a score rule as it returns them.
  const T::Tile weights;
  const blocks::OnlineSoftmax softmax;

 private:
  void apply_rules(const Step& step) const;
  T::WarpPolicy policy() const { return shape_.splits_rows(heads_) ? T::WarpPolicy::rows : T::WarpPolicy::automatic; }

  const Heads& heads_;
  const SideInputs& inputs_;
  TileShape shape_;
  T::Expr k_scale_, v_scale_;
};

}  // namespace tilejit::kernels
