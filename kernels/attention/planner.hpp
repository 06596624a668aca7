#pragma once
#include "attention/plan.hpp"

namespace tilejit::kernels {

/// The sequences of a call on a paged cache.
struct PagedBatch {
  T::Expr length(const T::Expr& sequence) const { return T::clamp(lengths(sequence), 0, shape.capacity); }

  BatchShape<T::Expr> shape;
  T::Tensor lengths;
  std::optional<T::Tensor> query_starts;
};

/// What a track's sequences cost, in tiles of keys, and a lane's share of that.
class Balance {
 public:
  static constexpr int least_tiles = 4;  ///< Of keys in a piece, since storing and merging it take time too.

  /// Where little is lost by it, every sequence counts as `equal_cost`, so that lanes end where sequences do.
  struct Shares {
    T::Expr budget;
    T::Expr equal_cost;  ///< Or 0.
  };

  Balance(const TrackPlan& plan, const PagedBatch& batch);

  /// It only steers the cuts, so it may saturate where the sum would overflow.
  T::Expr cost(const T::Expr& row_tiles, const T::Expr& keys) const;
  T::Expr even_share(const T::Expr& total) const { return T::max(T::ceildiv(total, plan_.layout.lanes), least_tiles); }
  /// On a balanced track, for so many sequences. Inside a kernel.
  Shares shares(const T::Expr& sequences, const T::Expr& total, const T::Expr& peak) const;

 private:
  /// What starting and storing a piece are worth.
  int overhead() const { return 1 + plan_.track.tile.rows / 16; }

  const TrackPlan& plan_;
  T::Expr most_cost_;
};

/// A sequence as a stretch of a line, which is cut at the multiples of `step`.
struct Stretch {
  Stretch(const T::Expr& start, const T::Expr& length, const T::Expr& step);

  /// Where a split begins, counted from the stretch's start. The first may begin before it.
  T::Expr place_of(const T::Expr& split) const { return (first_lane + split) * step - start; }
  T::Expr fraction_at(const T::Expr& split) const;

  const T::Expr start, step;
  const T::Expr first_lane, count;
  const T::Expr unit;  ///< The fraction that 1 of its length is.
};

inline constexpr int planner_threads = 256;

/// Fills the plan's tracks, inside a kernel of one block.
void make_plan(const Plan& plan, const PagedBatch& batch, const Visibility& visibility);

}  // namespace tilejit::kernels
