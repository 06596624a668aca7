// How paged attention's work is divided, and where a plan keeps it. `Count` is an integer on the host, and an `Expr` in
// a trace.
#pragma once
#include <algorithm>
#include <optional>
#include <tilejit/lang.hpp>

#include "attention/host/tile_shape.hpp"

namespace tilejit::kernels {

/// One kernel, for the sequences whose number of queries suits its tiles. A row of a tile is one head of one query, and
/// the rows of a sequence are those of one KV head. A piece is a tile of rows with a share of its keys.
struct Track {
  enum class Split : std::uint8_t {
    /// The sequences' keys lie end to end, and each lane of blocks takes an equal stretch. For tiles that wait for
    /// DRAM.
    balanced,
    /// Only while there are fewer tiles than lanes. Blocks take pieces in turn, so that neighbours share keys in L2.
    if_few,
    fixed,  ///< After every `fixed_keys`.
    never,
  };
  static constexpr int fixed_keys = 1024;

  /// The blocks that work on a piece side by side.
  int lane_blocks() const { return key_heads * stacked; }

  TileShape tile;
  Split split;
  int key_heads, group;
  int stacked;  ///< Tiles that a piece has for each KV head, where one query's rows fill several.
  int least_queries;
  std::optional<int> most_queries;  ///< If set, a sequence has one tile of rows.
  int fixed_blocks;                 ///< Or 0 for those of the SMs.
  int blocks_per_sm;
};

template <class Count>
struct BatchShape {
  Count batch, tokens;
  Count capacity;  ///< The keys that a row of the table holds.
  Count sm_count;
};

/// The most keys of a sequence, which keeps sums of positions from overflowing.
inline constexpr int most_keys = 1 << 30;

/// A plan is an i32 matrix. Its first row says what it was made for, then come the starts, and then each track's part.
inline constexpr int plan_columns = 8;

inline std::int64_t larger(std::int64_t a, std::int64_t b) { return std::max(a, b); }
inline std::int64_t smaller(std::int64_t a, std::int64_t b) { return std::min(a, b); }
inline lang::Expr larger(const lang::Expr& a, const lang::Expr& b) { return lang::max(a, b); }
inline lang::Expr smaller(const lang::Expr& a, const lang::Expr& b) { return lang::min(a, b); }

template <class Count>
struct TrackLayout {
  TrackLayout(const Track& track, const BatchShape<Count>& shape, const Count& first_row)
      : blocks(track.fixed_blocks != 0 ? Count(track.fixed_blocks) : shape.sm_count * track.blocks_per_sm),
        lanes(larger(blocks / track.lane_blocks(), 1)),
        sequences(smaller(shape.batch, shape.tokens / track.least_queries)),
        slots(most_slots(track, shape)),
        merges(slots / 2),
        pieces(slots + sequences + (track.most_queries ? Count(0) : shape.tokens * track.group / track.tile.rows)),
        counts_row(first_row),
        lane_rows(counts_row + 1),
        piece_rows(lane_rows + (track.split == Track::Split::balanced ? lanes + 1 : Count(0))),
        merge_rows(piece_rows + pieces),
        end_row(merge_rows + merges) {}

  Count blocks, lanes;
  // The most that there can be. A piece that has only some of its tile's keys has a slot in the workspace.
  Count sequences, slots, merges, pieces;
  Count counts_row, lane_rows, piece_rows, merge_rows, end_row;

 private:
  Count most_slots(const Track& track, const BatchShape<Count>& shape) const {
    if (track.split == Track::Split::balanced) return 2 * (lanes - 1);
    if (track.split == Track::Split::fixed) return sequences * lang::ceildiv(shape.capacity, Track::fixed_keys);
    return track.split == Track::Split::if_few ? lanes : Count(0);
  }
};

template <class Count>
std::vector<TrackLayout<Count>> lay_out_plan(const std::vector<Track>& tracks, const BatchShape<Count>& shape) {
  std::vector<TrackLayout<Count>> layouts;
  for (const Track& track : tracks)
    layouts.push_back({track, shape, layouts.empty() ? shape.batch + 2 : layouts.back().end_row});
  return layouts;
}

}  // namespace tilejit::kernels
