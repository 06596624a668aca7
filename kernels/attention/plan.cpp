#include "attention/plan.hpp"

namespace tilejit::kernels {
namespace {

constexpr int tile_fields = 4, signature_row = 0, first_start_row = 1;

}  // namespace

RowTile TrackPlan::tile_at(const T::Expr& row) const {
  return {table_(row, 0), table_(row, 1), table_(row, 2), table_(row, 3)};
}

void TrackPlan::set_tile(const T::Expr& row, const RowTile& tile) const {
  int column = 0;
  for (const T::Expr& field : {tile.sequence, tile.first_token, tile.queries, tile.first_row})
    table_(row, column++) = field;
}

KeyPiece TrackPlan::piece(const T::Expr& index) const {
  const auto row = layout.piece_rows + index;
  return {tile_at(row), table_(row, tile_fields), table_(row, tile_fields + 1), table_(row, tile_fields + 2),
          table_(row, tile_fields + 3) != 0};
}

void TrackPlan::set(const T::Expr& index, const KeyPiece& piece) const {
  const auto row = layout.piece_rows + index;
  set_tile(row, piece.tile);
  int column = tile_fields;
  for (const T::Expr& field : {piece.from, piece.to, piece.slot, piece.has_bad_starts}) table_(row, column++) = field;
}

Merge TrackPlan::merge(const T::Expr& index) const {
  const auto row = layout.merge_rows + index;
  return {tile_at(row), table_(row, tile_fields), T::min(table_(row, tile_fields + 1), layout.slots)};
}

void TrackPlan::set(const T::Expr& index, const Merge& merge) const {
  const auto row = layout.merge_rows + index;
  set_tile(row, merge.tile);
  table_(row, tile_fields) = merge.first_slot;
  table_(row, tile_fields + 1) = merge.slots;
}

void TrackPlan::set_counts(const T::Expr& pieces, const T::Expr& merges) const {
  table_(layout.counts_row, 0) = pieces;
  table_(layout.counts_row, 1) = merges;
}

Plan::Plan(const std::vector<Track>& tracks, const BatchShape<T::Expr>& shape,
           const std::function<T::Buffer(const T::Extents&)>& declare)
    : shape_(shape), table_(declare({lay_out_plan(tracks, shape).back().end_row, plan_columns})) {
  const std::vector<TrackLayout<T::Expr>> layouts = lay_out_plan(tracks, shape);
  for (std::size_t index = 0; index < tracks.size(); ++index)
    tracks_.emplace_back(tracks[index], layouts[index], table_);
}

std::vector<T::Expr> Plan::signature() const {
  const TrackPlan &low = tracks_.front(), &tall = tracks_.back();
  constexpr int row_limit = 256, split_limit = 4;
  const int kinds =
      (low.track.tile.rows * row_limit + tall.track.tile.rows) * split_limit + static_cast<int>(low.track.split);
  return {kinds,
          low.track.group,
          shape_.batch,
          shape_.tokens,
          low.layout.lanes,
          tall.layout.lanes,
          low.layout.slots,
          tall.layout.end_row};
}

void Plan::sign(const std::optional<T::Tensor>& query_starts, int threads) const {
  int column = 0;
  for (const T::Expr& value : signature()) table_(signature_row, column++) = value;
  if (!query_starts) return;
  for (auto round : T::Serial(shape_.batch / threads + 1)) {
    for (auto i : T::Parallel(threads)) {
      const auto bound = round * threads + i;
      T::If(bound <= shape_.batch, [&] { table_(first_start_row + bound, 0) = (*query_starts)(bound); });
    }
  }
}

T::Expr Plan::has_layout() const {
  std::optional<T::Expr> differences(0);
  int column = 0;
  for (const T::Expr& value : signature())
    differences.emplace(*differences | (table_(signature_row, column++) ^ value));
  T::expect(*differences == 0, "plan was made for other shapes or options; give PlanAttention those of this call");
  return *differences == 0;
}

T::Expr Plan::fits(const std::optional<T::Tensor>& query_starts, int threads) const {
  if (!query_starts) return has_layout();
  const auto differs = T::alloc_fragment({threads}, T::i32, "differs"), any = T::alloc_fragment({1}, T::i32, "any");
  T::clear(differs);
  for (auto round : T::Serial(shape_.batch / threads + 1)) {
    for (auto i : T::Parallel(threads)) {
      const auto bound = round * threads + i;
      differs(i) += bound <= shape_.batch && table_(first_start_row + bound, 0) != (*query_starts)(bound);
    }
  }
  T::reduce_max(differs, any);
  T::expect(any(0) == 0, "plan was made for other query_starts; run PlanAttention again");
  return has_layout() && any(0) == 0;
}

}  // namespace tilejit::kernels
