#pragma once
#include <functional>
#include <tilejit/blocks/online_softmax.hpp>

#include "attention/host/tile_shape.hpp"
#include "attention/side_inputs.hpp"

namespace tilejit::kernels {

/// The scores of a tile of queries, a tile of keys at a time, and their online softmax. It lives inside a kernel.
class RunningScores {
 public:
  /// What the caller knows about one tile of scores. Both lambdas take a row and a column of it.
  struct Step {
    std::function<ScorePosition(const T::Expr&, const T::Expr&)> position;
    std::function<T::Expr(const T::Expr&, const T::Expr&)> is_visible;
    T::Expr hides_some;                            ///< Where this is false, `is_visible` isn't asked.
    std::function<void()> after_hiding = nullptr;  ///< More work for such a tile.
  };

  RunningScores(const Heads& heads, const SideInputs& inputs, const TileShape& shape, const T::Expr& key_head);

  /// The softmax's scale.
  static float scale_for(const Heads& heads, const AttentionRules& rules);

  /// Before the first tile of keys. `head_of` takes a row.
  void add_sinks(const std::function<T::Expr(const T::Expr&)>& head_of, const T::Expr& is_wanted) const;
  /// Turns the products of queries and keys into scores. A hidden one is -inf.
  void adjust(const Step& step) const;

  const T::Tile scores;  ///< Plain ones are kept unscaled, and those of a score rule as it returns them.
  const blocks::OnlineSoftmax softmax;

 protected:
  static T::Expr scale_of(const std::optional<T::Tensor>& scales, const T::Expr& key_head) {
    return scales ? T::Expr((*scales)(key_head)) : T::Expr(1.0F);
  }

  const Heads& heads_;
  const SideInputs& inputs_;
  TileShape shape_;

 private:
  void apply_rules(const Step& step) const;

  T::Expr k_scale_;
};

}  // namespace tilejit::kernels
