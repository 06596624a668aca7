#include "attention/paged_piece.hpp"

#include <cmath>

namespace tilejit::kernels {

PagedPiece::PagedPiece(const PagedTensors& tensors, const Track& track, const blocks::PartialAttention& partials,
                       const KeyPiece& piece, const T::Expr& block)
    : tensors(tensors),
      track(track),
      rows(track, piece.tile, block),
      partials_(partials),
      piece_(piece),
      block_(block),
      length_(tensors.batch.length(piece.tile.sequence)),
      band_(tensors.parameters.visibility, piece.tile.queries, length_, tensors.inputs.key_ranges,
            piece.tile.sequence) {}

T::Expr PagedPiece::tile_at(const T::Expr& fraction) const {
  const auto first = band_.first(first_query_), end = band_.end(last_query_), origin = first / track.tile.columns;
  return origin +
         KeyPiece::tiles_before(fraction, T::select(end > first, T::ceildiv(end, track.tile.columns) - origin, 0));
}

void PagedPiece::load_queries(const T::Tile& tile, int first_column) const {
  const int height = track.tile.rows, width = tile.shape()[1];
  if (track.most_queries == 1)
    return T::copy(tensors.q(rows.token(0), T::slice(rows.head(0), height), T::slice(first_column, width)), tile);
  for (auto [i, j] : T::Parallel(height, width)) tile(i, j) = tensors.q(token_of(i), rows.head(i), first_column + j);
}

T::Expr PagedPiece::lacks_page(int threads) const {
  const int columns = track.tile.columns;
  return tensors.cache.lacks_page({keys.sequence, keys.head, T::max(first_tile_ * columns, band_.first(first_query_)),
                                   T::min(end_tile_ * columns, band_.end(last_query_))},
                                  threads);
}

void PagedPiece::add_sinks(const RunningScores& running) const {
  running.add_sinks([&](const T::Expr& i) { return rows.head(i); }, piece_.to == KeyPiece::whole);
}

T::Expr PagedPiece::is_picked(const T::Expr& query, const T::Expr& first_key) const {
  const int side = tensors.parameters.visibility.mask_block;
  return (*tensors.inputs.block_mask)(keys.sequence, keys.head, query / side, first_key / side);
}

void PagedPiece::if_picked(const T::Expr& first_key, const std::function<void(const T::Expr&)>& meet_keys) const {
  // A tile's queries lie in at most this many of the mask's blocks.
  const int side = tensors.parameters.visibility.mask_block;
  const int spanned = T::ceildiv(T::ceildiv(track.tile.rows, track.group), side) + 1;
  std::optional<T::Expr> picked(0);
  for (int next = 0; next < spanned; ++next)
    picked.emplace(*picked + is_picked(T::min(first_query_ + next * side, last_query_), first_key));
  T::If(*picked > 0, [&] { meet_keys(*picked < spanned); });
}

RunningScores::Step PagedPiece::step_at(const T::Expr& first_key, const T::Tile& scores, const T::Expr& lacks_page,
                                        const T::Expr& is_partly_picked,
                                        const std::function<void()>& after_hiding) const {
  const auto within = [=](const T::Expr& low, const T::Expr& high, const T::Expr& first, const T::Expr& end) {
    return high < end - first_key && low >= first - first_key;
  };
  return {
      .position = [=, this](const T::Expr& i, const T::Expr& j) -> ScorePosition {
        return {keys.sequence,
                rows.head(i),
                rows.query(i),
                first_key + j,
                piece_.tile.queries,
                length_,
                band_.own_key(rows.query(i))};
      },
      .is_visible =
          [=, this](const T::Expr& i, const T::Expr& j) {
            const auto in_band = within(j, j, band_.first(rows.query(i)), band_.end(rows.query(i)));
            return tensors.inputs.block_mask ? in_band && is_picked(rows.query(i), first_key) : in_band;
          },
      .hides_some = lacks_page || is_partly_picked ||
                    !within(0, track.tile.columns - 1, band_.first(last_query_), band_.end(first_query_)),
      .after_hiding =
          [=, this] {
            T::If(lacks_page, [&] { tensors.cache.spoil_missing_keys(scores, keys.sequence, first_key, rows.count); });
            if (after_hiding) after_hiding();
          },
  };
}

void PagedPiece::spoil_if_bad(const blocks::OnlineSoftmax& softmax) const {
  if (tensors.parameters.packed) T::If(piece_.has_bad_starts, [&] { T::fill(softmax.total, NAN); });
}

void PagedPiece::store(const T::Tile& sums, int first_column) const {
  T::If(piece_.slot >= 0, [&] {
    partials_.store_out(sums, block_, valid_rows(), piece_.slot, first_column);
  }).Else([&] {
    for (auto [i, j] : T::Parallel(track.tile.rows, sums.shape()[1]))
      tensors.out(token_of(i), rows.head(i), first_column + j) = sums(i, j);
  });
}

void PagedPiece::store(const blocks::OnlineSoftmax& softmax) const {
  T::If(piece_.slot >= 0, [&] { partials_.store_totals(softmax, block_, valid_rows(), piece_.slot); }).Else([&] {
    if (!tensors.log_sum_exp) return;
    for (auto i : T::Parallel(track.tile.rows))
      (*tensors.log_sum_exp)(token_of(i), rows.head(i)) = softmax.log_sum_exp(i);
  });
}

}  // namespace tilejit::kernels
