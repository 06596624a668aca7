#include "attention/lane_plan.hpp"

#include "attention/band.hpp"

namespace tilejit::kernels {

LanePlan::LanePlan(const TrackPlan& plan, const PagedBatch& batch, const Visibility& visibility, const T::Expr& lane,
                   const T::Expr& splits)
    : plan_(plan),
      batch_(batch),
      visibility_(visibility),
      lane_(lane),
      splits_(splits),
      sequences_(T::select(splits, batch.shape.batch, 0)) {}

T::Expr LanePlan::cost(const T::Expr& sequence) const {
  const T::Expr length = batch_.length(sequence);
  return balance_.cost(1, length - Band(visibility_, 1, length).first(0));
}

Balance::Shares LanePlan::find_shares() const {
  auto total = T::alloc_var(T::i32, 0, "total"), peak = T::alloc_var(T::i32, 0, "peak");
  for (auto sequence : T::Serial(sequences_)) {
    const T::Expr own = T::alloc_var(T::i32, cost(sequence), "cost");
    total += own;
    peak = T::max(peak, own);
  }
  return balance_.shares(sequences_, total, peak);
}

void LanePlan::for_each_piece(const std::optional<T::Expr>& records,
                              const std::function<void(const KeyPiece&)>& visit) const {
  const Balance::Shares shares = find_shares();
  const T::Expr budget = T::max(shares.budget, 1), equal = T::max(shares.equal_cost, 1),
                are_equal = shares.equal_cost > 0;
  const auto counter = [&](const char* name, const T::Expr& if_equal) {
    return T::alloc_var(T::i32, T::select(are_equal, if_equal, 0), name);
  };
  // `first`, `start` and `merge` are those of the lane's first sequence.
  auto first = counter("first", lane_ * budget / equal), start = counter("start", first * equal);
  auto end = counter("end", T::min(T::ceildiv((lane_ + 1) * budget, equal), sequences_)), line = counter("line", 0);
  auto merge = counter("merge", first), merges = counter("merges", T::select(equal > budget, sequences_, 0));
  for (auto sequence : T::Serial(T::select(are_equal, 0, sequences_))) {
    const T::Expr own = T::alloc_var(T::i32, cost(sequence), "cost");
    end += line < (lane_ + 1) * budget;
    merges += T::cast(T::i32, T::cast(T::u32, line) % T::cast(T::u32, budget)) + own > budget;
    line += own;
    const auto is_before = line <= lane_ * budget;
    first += is_before;
    start = T::select(is_before, line, start);
    merge = T::select(is_before, merges, merge);
  }
  if (records) T::If(*records && splits_ && lane_ == 0, [&] { plan_.set_counts(0, merges); });

  for (auto sequence : T::Serial(T::select(splits_, first, lane_), T::select(splits_, end, lane_ + 1))) {
    const T::Expr length = T::alloc_var(T::i32, T::max(cost(sequence), shares.equal_cost), "own_cost");
    const Stretch stretch(T::alloc_var(T::i32, start, "own_start"), length, budget);
    const RowTile tile{sequence, sequence, 1, 0};
    const auto is_split = splits_ && stretch.count > 1, split = lane_ - stretch.first_lane;
    // The slots of the sequences that are split don't overlap, since each has at least two lanes.
    const auto first_slot = 2 * stretch.first_lane;
    if (records)
      T::If(*records && is_split && split == 0, [&] { plan_.set(merge, Merge{tile, first_slot, stretch.count}); });
    const auto kept = [&](const T::Expr& value, int otherwise) -> T::Expr {
      return T::alloc_var(T::i32, T::select(is_split, value, otherwise));
    };
    const KeyPiece piece{tile, kept(stretch.fraction_at(split), 0),
                         kept(stretch.fraction_at(split + 1), KeyPiece::whole), kept(first_slot + split, -1), false};
    start += length;
    merge += is_split;
    visit(piece);
  }
}

}  // namespace tilejit::kernels
