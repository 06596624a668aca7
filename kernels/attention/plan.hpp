// The table through which paged attention's planner hands out the work.
#pragma once
#include <array>
#include <optional>

#include "attention/host/plan_layout.hpp"

namespace tilejit::kernels {

namespace T = lang;

/// A tile of one sequence's rows, for every KV head.
struct RowTile {
  T::Expr sequence;
  T::Expr first_token, queries;  ///< The sequence's.
  T::Expr first_row;
};

/// A share of the keys that a tile sees. It is a fraction, so a plan stays right when the lengths or the window change.
struct KeyPiece {
  static constexpr int fraction_bits = 20, whole = 1 << fraction_bits;

  /// How many of so many tiles of keys lie before `fraction`.
  static T::Expr tiles_before(const T::Expr& fraction, const T::Expr& tiles) {
    return T::cast(T::i32, T::cast(T::i64, T::clamp(fraction, 0, whole)) * tiles >> fraction_bits);
  }

  RowTile tile;
  T::Expr from, to;
  T::Expr slot;  ///< In the workspace, or -1 for a tile's only piece.
  T::Expr has_bad_starts;
};

/// A tile whose pieces must be merged.
struct Merge {
  RowTile tile;
  T::Expr first_slot, slots;
};

/// One track's part of a plan. Whatever the table holds, the counts stay within what it has room for.
class TrackPlan {
 public:
  TrackPlan(const Track& track, const TrackLayout<T::Expr>& layout, const T::Buffer& table)
      : track(track), layout(layout), table_(table) {}

  T::Expr piece_count() const { return T::clamp(table_(layout.counts_row, 0), 0, layout.pieces); }
  T::Expr merge_count() const { return T::clamp(table_(layout.counts_row, 1), 0, layout.merges); }
  /// On a balanced track. A lane's pieces end where the next one's start.
  T::Expr first_piece(const T::Expr& lane) const {
    return T::clamp(table_(layout.lane_rows + lane, 0), 0, layout.pieces);
  }
  KeyPiece piece(const T::Expr& index) const;
  Merge merge(const T::Expr& index) const;

  void set_counts(const T::Expr& pieces, const T::Expr& merges) const;
  void set_first_piece(const T::Expr& lane, const T::Expr& piece) const { table_(layout.lane_rows + lane, 0) = piece; }
  void set(const T::Expr& index, const KeyPiece& piece) const;
  void set(const T::Expr& index, const Merge& merge) const;

  const Track track;
  const TrackLayout<T::Expr> layout;

 private:
  RowTile tile_at(const T::Expr& row) const;
  void set_tile(const T::Expr& row, const RowTile& tile) const;

  T::Buffer table_;
};

class Plan {
 public:
  /// `declare` gives the table, for its shape.
  Plan(const std::vector<Track>& tracks, const BatchShape<T::Expr>& shape,
       const std::function<T::Buffer(const T::Extents&)>& declare);

  /// For a plan that outlives its call: notes what it is right for. Inside a kernel of one block.
  void sign(const std::optional<T::Tensor>& query_starts, int threads) const;
  /// Whether it has this call's layout, so that its tracks can be read.
  T::Expr has_layout() const;
  /// Whether it was also made for these starts. Outside `Parallel`.
  T::Expr fits(const std::optional<T::Tensor>& query_starts, int threads) const;

  const std::vector<TrackPlan>& tracks() const { return tracks_; }

 private:
  std::vector<T::Expr> signature() const;

  BatchShape<T::Expr> shape_;
  T::Buffer table_;
  std::vector<TrackPlan> tracks_;
};

}  // namespace tilejit::kernels
