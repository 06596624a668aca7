#pragma once
#include "attention/running_scores.hpp"

namespace tilejit::kernels {

/// A tile of queries that meets its keys a tile at a time, with the online softmax. It lives inside a kernel.
/// For each tile the caller fills `k` and `v`, and calls `find_scores` and then `add_values`.
class RunningAttention : public RunningScores {
 public:
  RunningAttention(const Heads& heads, const SideInputs& inputs, const TileShape& shape, const T::Expr& key_head);

  /// Before the first tile of keys. `load` fills a tile of the shape of `q`.
  void take_queries(const std::function<void(const T::Tile&)>& load) const;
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
  const T::Tile weights;

 private:
  T::WarpPolicy policy() const { return shape_.splits_rows(heads_) ? T::WarpPolicy::rows : T::WarpPolicy::automatic; }

  std::optional<T::Tile> units_;  ///< Where `q` is scaled into f16: what 1 stands for in each row.
  T::Expr v_scale_;
};

}  // namespace tilejit::kernels
