#pragma once
#include <functional>

#include "sampling/token_groups.hpp"

namespace tilejit::kernels {

/// The tokens of one row that the filters have kept so far, in a block of `TokenGroups::threads`. They are those with a
/// logit of at least some floor, so ties stay together. Only the groups that have any are read.
class Candidates {
 public:
  struct Source {
    T::Buffer logits;  ///< [rows, tokens], with -inf past the vocabulary.
    T::Expr row;
    T::Tile tops;  ///< A fragment with each group's largest logit, and -inf past the last.
    T::Expr top;   ///< The row's, which is neither NaN nor -inf.
    T::Expr temperature;
  };
  /// Takes a token's weight and its id.
  using Reweigh = std::function<T::Expr(const T::Expr&, const T::Expr&)>;

  Candidates(const TokenGroups& groups, const Source& source);

  void keep_top_k(const T::Expr& k);
  void keep_top_p(const T::Expr& p);
  void keep_min_p(const T::Expr& p);

  /// Proportional to a token's probability, and 0 for one that isn't kept.
  T::Expr weight_of(const T::Expr& logit) const;
  /// The sum of the weights.
  T::Expr weigh(const Reweigh& reweigh = nullptr);
  /// After `weigh` with the same `reweigh`, and a sum above 0. One number in [0, 1) picks a group, and one a token of
  /// it.
  T::Expr draw(const T::Expr& for_group, const T::Expr& for_token, const Reweigh& reweigh = nullptr) const;

 private:
  /// Takes a logit and how much it counts.
  using Count = std::function<void(const T::Expr&, const T::Expr&)>;

  T::Expr key_of(const T::Expr& logit) const;
  T::Expr is_kept(const T::Expr& logit) const { return key_of(logit) >= floor_; }
  void raise_floor_to_weight(const T::Expr& weight);
  /// Raises the floor as far as leaves at least `wanted` of what `count_all` counts.
  void raise_floor(const T::Expr& wanted, const std::function<void(const Count&)>& count_all);
  void list_groups();
  void list_groups_anew();
  /// `visit` takes a tile of logits, and its first group's place in the list.
  void for_each_tile(const std::function<void(const T::Tile&, const T::Expr&)>& visit) const;
  void count_candidates(const Count& count, const std::function<T::Expr(const T::Expr&)>& amount_of) const;

  const TokenGroups groups_;
  const Source source_;
  const int places_;
  const T::Expr to_base_2_;
  T::Variable floor_;  ///< A key.
  T::Variable least_weight_, listed_;
  const T::Tile list_, masses_;
};

}  // namespace tilejit::kernels
