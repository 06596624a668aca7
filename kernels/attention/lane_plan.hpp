#pragma once
#include "attention/planner.hpp"

namespace tilejit::kernels {

/// Where each sequence has one query, a lane finds its own pieces, which saves the planner's kernel. It cuts them as
/// the planner would. Each thread reads all the lengths, twice if they differ.
class LanePlan {
 public:
  /// Inside a kernel. Unless `splits`, the lane takes the sequence of its own number, whole.
  LanePlan(const TrackPlan& plan, const PagedBatch& batch, const Visibility& visibility, const T::Expr& lane,
           const T::Expr& splits);

  /// Where `records` holds, which it must in one block of each lane, this also fills the plan's list of merges.
  void for_each_piece(const std::optional<T::Expr>& records, const std::function<void(const KeyPiece&)>& visit) const;

 private:
  T::Expr cost(const T::Expr& sequence) const;
  Balance::Shares find_shares() const;

  const TrackPlan& plan_;
  const PagedBatch& batch_;
  const Visibility& visibility_;
  const Balance balance_{plan_, batch_};
  const T::Expr lane_, splits_, sequences_;
};

}  // namespace tilejit::kernels
