#include "attention/planner.hpp"

#include "attention/band.hpp"
#include "attention/packed_rows.hpp"

namespace tilejit::kernels {
namespace {

using Split = Track::Split;
constexpr int threads = planner_threads;

/// One for each thread. The planner runs once, straight from DRAM, so the length of its code is its time.
T::Tile alloc_numbers(std::string_view name) {
  T::Tile numbers = T::alloc_fragment({threads}, T::i32, name);
  T::annotate_layout(numbers, {.threads = {{threads, 0, 1}}, .registers = {}});
  return numbers;
}

/// A round of sequences, with one for each thread. Those past the batch have no queries.
struct Sequences {
  T::Expr first;
  T::Tile first_token = alloc_numbers("first_token"), queries = alloc_numbers("queries");
  T::Tile keys = alloc_numbers("keys");  ///< From the first that a query sees to the last.
  T::Tile is_bad = alloc_numbers("is_bad");
};

void for_each_round(const PagedBatch& batch, const Visibility& visibility,
                    const std::function<void(const Sequences&)>& visit) {
  auto reached_before = T::alloc_var(T::i32, 0, "reached_before");
  for (auto round : T::Serial(T::ceildiv(batch.shape.batch, threads))) {
    const Sequences some{round * threads};
    const auto reached = T::alloc_shared({threads}, T::i32, "reached");
    if (batch.query_starts) {
      for (auto i : T::Parallel(threads)) reached(i) = T::max((*batch.query_starts)(some.first + i), reached_before);
      T::scan(reached, reached, [](const T::Expr& a, const T::Expr& b) { return T::max(a, b); });
      reached_before = reached(threads - 1);
    }
    for (auto i : T::Parallel(threads)) {
      const auto sequence = some.first + i;
      some.first_token(i) = sequence;
      some.queries(i) = sequence < batch.shape.batch;
      some.is_bad(i) = 0;
      if (batch.query_starts) {
        T::If(sequence < batch.shape.batch, [&] {
          const PackedRows rows(*batch.query_starts, "query", sequence, reached(i), batch.shape.tokens);
          some.first_token(i) = rows.first;
          some.queries(i) = rows.last - rows.first;
          some.is_bad(i) = !rows.is_good;
        });
      }
      const T::Expr length = batch.length(sequence);
      some.keys(i) = length - Band(visibility, some.queries(i), length).first(0);
    }
    visit(some);
  }
}

/// Running sums over the sequences, carried from round to round.
class Tally {
 public:
  explicit Tally(int count) : count_(count), totals_(T::alloc_shared({count}, T::i32, "totals")) { T::clear(totals_); }

  /// Of each of `amounts(i)`: the sum over all sequences before the i-th.
  std::vector<T::Tile> before(const std::function<T::Values(const T::Expr&)>& amounts) const {
    std::vector<T::Tile> sums;
    for (int kind = 0; kind < count_; ++kind) sums.push_back(alloc_numbers("sums"));
    for (auto i : T::Parallel(threads)) {
      const T::Values own = amounts(i);
      for (int kind = 0; kind < count_; ++kind) sums[kind](i) = own[kind] + T::select(i == 0, totals_(kind), 0);
    }
    for (const T::Tile& sum : sums) T::cumsum(sum, sum);
    for (auto i : T::Parallel(threads)) {
      const T::Values own = amounts(i);
      for (int kind = 0; kind < count_; ++kind) {
        T::If(i == threads - 1, [&] { totals_(kind) = sums[kind](i); });
        sums[kind](i) -= own[kind];
      }
    }
    return sums;
  }

  T::Expr total(int kind) const { return totals_(kind); }

 private:
  int count_;
  T::Tile totals_;
};

/// Meets the sequences twice: to weigh the track's work, and then to cut it.
class TrackPlanner {
 public:
  TrackPlanner(const TrackPlan& plan, const PagedBatch& batch) : plan_(plan), balance_(plan, batch) {
    T::clear(costs_);
    T::clear(peaks_);
    T::clear(members_);
  }

  void weigh(const Sequences& some) const {
    for (auto i : T::Parallel(threads)) {
      members_(i) += row_tiles(some, i);
      costs_(i) += cost(some, i);
      peaks_(i) = T::max(peaks_(i), cost(some, i));
    }
  }

  Balance::Shares shares() const {
    if (track_.split == Split::fixed || track_.split == Split::never) return {0, 0};
    const auto total = T::alloc_fragment({1}, T::i32, "total"), peak = T::alloc_fragment({1}, T::i32, "peak");
    T::reduce_sum(costs_, total);
    if (track_.split == Split::if_few) return {T::alloc_var(T::i32, balance_.even_share(total(0)), "budget"), 0};
    const auto count = T::alloc_fragment({1}, T::i32, "count");
    T::reduce_max(peaks_, peak);
    T::reduce_sum(members_, count);
    return balance_.shares(count(0), total(0), peak(0));
  }

  void cut(const Sequences& some, const Balance::Shares& shares) const {
    const bool balances = track_.split == Split::balanced;
    const T::Expr& budget = shares.budget;
    const auto length_of = [&](const T::Expr& i) {
      return T::max(cost(some, i), row_tiles(some, i) * shares.equal_cost);
    };
    const T::Tile starts = balances ? line_.before([&](const T::Expr& i) { return T::Values{length_of(i)}; }).front()
                                    : alloc_numbers("starts");
    const T::Tile splits = alloc_numbers("splits");
    const auto stretch_of = [&](const T::Expr& i) {
      return balances ? Stretch(starts(i), length_of(i), budget) : Stretch(0, splits_of(some, i, budget), 1);
    };
    for (auto i : T::Parallel(threads)) splits(i) = T::select(row_tiles(some, i) > 0, stretch_of(i).count, 0);
    const std::vector<T::Tile> before = counts_.before([&](const T::Expr& i) {
      const auto merged = T::select(splits(i) > 1, row_tiles(some, i), 0);
      return T::Values{row_tiles(some, i) * splits(i), merged * splits(i), merged};
    });
    for (auto i : T::Parallel(threads)) {
      const T::Expr tiles = track_.most_queries ? T::Expr(1) : row_tiles(some, i), count = splits(i);
      const Stretch stretch = stretch_of(i);
      for (auto split : T::Serial(count)) {
        for (auto turn : T::Serial(tiles)) {
          // The last rows see the most keys, so they start first.
          const RowTile tile{some.first + i, some.first_token(i), some.queries(i),
                             (tiles - 1 - turn) * track_.tile.rows};
          const auto piece = before[pieces](i) + split * tiles + turn, first_slot = before[slots](i) + turn * count;
          plan_.set(piece, KeyPiece{tile, stretch.fraction_at(split), stretch.fraction_at(split + 1),
                                    T::select(count > 1, first_slot + split, -1), some.is_bad(i)});
          T::If(split == 1, [&] { plan_.set(before[merges](i) + turn, Merge{tile, first_slot, count}); });
          if (balances)
            T::If(stretch.place_of(split) >= 0, [&] { plan_.set_first_piece(stretch.first_lane + split, piece); });
        }
      }
    }
  }

  void finish(const T::Expr& budget) const {
    plan_.set_counts(counts_.total(pieces), counts_.total(merges));
    if (track_.split != Split::balanced) return;
    const auto busy_lanes = T::ceildiv(line_.total(0), budget);
    for (auto round : T::Serial((plan_.layout.lanes - busy_lanes) / threads + 1)) {
      for (auto i : T::Parallel(threads)) {
        const auto lane = busy_lanes + round * threads + i;
        T::If(lane <= plan_.layout.lanes, [&] { plan_.set_first_piece(lane, counts_.total(pieces)); });
      }
    }
  }

 private:
  static constexpr int pieces = 0, slots = 1, merges = 2;

  /// 0 for another track's sequence.
  T::Expr row_tiles(const Sequences& some, const T::Expr& i) const {
    const T::Expr queries = some.queries(i);
    if (track_.most_queries) return T::cast(T::i32, queries > 0 && queries <= *track_.most_queries);
    return T::select(queries >= track_.least_queries, T::ceildiv(queries * track_.group, track_.tile.rows), 0);
  }

  T::Expr cost(const Sequences& some, const T::Expr& i) const {
    return balance_.cost(row_tiles(some, i), some.keys(i));
  }

  T::Expr splits_of(const Sequences& some, const T::Expr& i, const T::Expr& budget) const {
    if (track_.split == Split::fixed) return T::max(T::ceildiv(some.keys(i), Track::fixed_keys), 1);
    if (track_.split == Split::never) return 1;
    const auto worthwhile = some.keys(i) / (Balance::least_tiles * track_.tile.columns);
    return T::max(T::min(cost(some, i) / budget / row_tiles(some, i), worthwhile), 1);
  }

  const TrackPlan& plan_;
  const Track& track_ = plan_.track;
  const Balance balance_;
  const T::Tile costs_ = alloc_numbers("costs"), peaks_ = alloc_numbers("peaks"), members_ = alloc_numbers("members");
  const Tally line_{1}, counts_{3};
};

}  // namespace

Balance::Balance(const TrackPlan& plan, const PagedBatch& batch)
    : plan_(plan), most_cost_(1 << T::max(T::count_leading_zeros(T::max(batch.shape.batch, 1)) - 3, 0)) {}

T::Expr Balance::cost(const T::Expr& row_tiles, const T::Expr& keys) const {
  const auto each = T::ceildiv(keys, plan_.track.tile.columns) + overhead();
  if (plan_.track.most_queries) return row_tiles * T::min(each, most_cost_);
  return T::cast(T::i32, T::min(T::cast(T::i64, row_tiles) * each, most_cost_));
}

Balance::Shares Balance::shares(const T::Expr& sequences, const T::Expr& total, const T::Expr& peak) const {
  const auto once = [](const T::Expr& value, const char* name) -> T::Expr { return T::alloc_var(T::i32, value, name); };
  const T::Expr &lanes = plan_.layout.lanes, count = T::max(sequences, 1), even = once(even_share(total), "even");
  const T::Expr splits = once(T::max(T::min(lanes / count, peak / least_tiles), 1), "splits_each");
  const T::Expr part = once(T::max(T::ceildiv(peak, splits), 1), "part"),
                aligned = once(T::ceildiv(count, lanes) * part, "aligned");
  const auto loses_little = aligned - even <= even / 16 + 2 * overhead();
  return {once(T::select(loses_little, aligned, even), "budget"),
          once(T::select(loses_little, splits * part, 0), "equal_cost")};
}

Stretch::Stretch(const T::Expr& start, const T::Expr& length, const T::Expr& step)
    : start(start),
      step(step),
      first_lane(T::alloc_var(T::i32, start / step, "first_lane")),
      count(T::alloc_var(T::i32, (start + length - 1) / step - first_lane + 1, "splits")),
      unit(T::alloc_var(T::f32, KeyPiece::whole / T::cast(T::f32, length), "unit")) {}

T::Expr Stretch::fraction_at(const T::Expr& split) const {
  return T::select(split < count, T::clamp(T::cast(T::i32, place_of(split) * unit), 0, KeyPiece::whole - 1),
                   KeyPiece::whole);
}

void make_plan(const Plan& plan, const PagedBatch& batch, const Visibility& visibility) {
  std::vector<TrackPlanner> planners;
  for (const TrackPlan& track : plan.tracks()) planners.emplace_back(track, batch);
  for_each_round(batch, visibility, [&](const Sequences& some) {
    for (const TrackPlanner& planner : planners) planner.weigh(some);
  });
  std::vector<Balance::Shares> shares;
  for (const TrackPlanner& planner : planners) shares.push_back(planner.shares());
  for_each_round(batch, visibility, [&](const Sequences& some) {
    for (std::size_t index = 0; index < planners.size(); ++index) planners[index].cut(some, shares[index]);
  });
  for (std::size_t index = 0; index < planners.size(); ++index) planners[index].finish(shares[index].budget);
}

}  // namespace tilejit::kernels
