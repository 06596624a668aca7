#pragma once
#include <tilejit/blocks/partial_attention.hpp>

#include "attention/band.hpp"
#include "attention/paged_cache.hpp"
#include "attention/planner.hpp"

namespace tilejit::kernels {

/// What one of a lane's blocks takes of a tile: a KV head, and some of its rows.
struct BlockRows {
  BlockRows(const Track& track, const RowTile& tile, const T::Expr& block)
      : key_head(block / track.stacked),
        first((track.most_queries ? T::Expr(0) : tile.first_row) + block % track.stacked * track.tile.rows),
        count(T::min(tile.queries * track.group - first, track.tile.rows)),
        group_(track.group),
        is_one_query_(track.most_queries == 1),
        first_token_(tile.first_token) {}

  T::Expr query(const T::Expr& row) const { return is_one_query_ ? T::Expr(0) : (first + row) / group_; }
  T::Expr token(const T::Expr& row) const { return first_token_ + query(row); }
  T::Expr head(const T::Expr& row) const {
    return key_head * group_ + (is_one_query_ ? first + row : (first + row) % group_);
  }

  const T::Expr key_head, first, count;

 private:
  int group_;
  bool is_one_query_;
  T::Expr first_token_;
};

/// The arguments of a call that its pieces read and write.
struct PagedTensors {
  const PagedAttentionParameters& parameters;
  const T::Tensor &q, &out;
  const std::optional<T::Tensor>& log_sum_exp;
  const PagedCache& cache;
  const PagedBatch& batch;
  const SideInputs& inputs;
};

/// One block's part of a piece: which keys its rows meet, and where their results go.
class PagedPiece {
 public:
  PagedPiece(const PagedTensors& tensors, const Track& track, const blocks::PartialAttention& partials,
             const KeyPiece& piece, const T::Expr& block);

  /// The tiles of keys.
  T::Expr steps() const { return end_tile_ - first_tile_; }
  /// Last keys first: the iteration that the compiler peels is then the one that needs a mask.
  T::Expr first_key(const T::Expr& step) const {
    // The clamp only tells the compiler that this is no negative number.
    return T::clamp(end_tile_ - 1 - step, 0, most_keys / track.tile.columns) * track.tile.columns;
  }

  /// The columns from `first_column` on.
  void load_queries(const T::Tile& tile, int first_column) const;
  /// Outside `Parallel`, in so many threads.
  T::Expr lacks_page(int threads) const;
  void add_sinks(const RunningScores& running) const;

  /// What is hidden in the tile from `first_key` on. `after_hiding` may be empty.
  RunningScores::Step step_at(const T::Expr& first_key, const T::Tile& scores, const T::Expr& lacks_page,
                              const T::Expr& is_partly_picked, const std::function<void()>& after_hiding) const;
  /// Where there is a block mask: calls `meet_keys(is_partly_picked)` unless it hides the whole tile.
  void if_picked(const T::Expr& first_key, const std::function<void(const T::Expr&)>& meet_keys) const;

  /// After the last tile, before the sums are normalized.
  void spoil_if_bad(const blocks::OnlineSoftmax& softmax) const;
  /// Stores the columns of normalized sums from `first_column` on.
  void store(const T::Tile& sums, int first_column) const;
  void store(const blocks::OnlineSoftmax& softmax) const;

  const PagedTensors& tensors;
  const Track& track;
  const BlockRows rows;

 private:
  T::Expr is_picked(const T::Expr& query, const T::Expr& first_key) const;
  T::Expr token_of(const T::Expr& row) const { return T::select(row < rows.count, rows.token(row), -1); }
  T::Slice valid_rows() const { return T::slice(0, track.tile.rows, {.valid = rows.count}); }
  T::Expr tile_at(const T::Expr& fraction) const;

  const blocks::PartialAttention& partials_;
  const KeyPiece piece_;
  const T::Expr block_, length_;
  const Band band_;
  const T::Expr first_query_ = rows.query(0), last_query_ = rows.query(rows.count - 1);
  const T::Expr first_tile_ = tile_at(piece_.from), end_tile_ = tile_at(piece_.to);

 public:
  const PagedCache::Keys keys{piece_.tile.sequence, rows.key_head, band_.first(0), band_.range_end()};
};

}  // namespace tilejit::kernels
