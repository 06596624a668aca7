#include "attention/forward_kernel.hpp"

#include <algorithm>
#include <cmath>

#include "attention/contiguous_batch.hpp"
#include "attention/packed_tiles.hpp"
#include "attention/running_attention.hpp"

namespace tilejit::kernels {
namespace {

/// A tile of one head's queries.
struct QueryTile {
  Rows queries;
  Rows keys;
  T::Expr head;
  T::Expr index;   ///< Within the sequence.
  T::Expr number;  ///< Within the call.
  std::optional<T::Expr> has_bad_starts = std::nullopt;
};

using VisitTile = std::function<void(const QueryTile&)>;

class Forward {
 public:
  Forward(const AttentionParameters& parameters, const MakeAttentionRules& make_rules)
      : parameters_(parameters), batch_(parameters, parameters.log_sum_exp, make_rules) {}

  void trace_batched() const {
    const auto tiles = T::ceildiv(batch_.shape.queries, shape_.rows), sequences = batch_.shape.batch;
    const bool paired = parameters_.schedule() == AttentionSchedule::paired;
    trace_tiles(tiles * heads_.count * sequences, [&](const VisitTile& visit) {
      for (auto [item, head, batch] : grid(paired ? T::ceildiv(tiles, 2) : tiles, heads_.count, sequences)) {
        const auto visit_at = [&, head = head, batch = batch](const T::Expr& index) {
          visit({batch_.queries_of(batch), batch_.keys_of(batch), head, index,
                 (batch * heads_.count + head) * tiles + index});
        };
        // An index that can't be negative lets the tile's store overlap the next tile.
        if (paired) {
          for (auto half : T::Serial(T::min(tiles - 2 * item, 2))) {
            visit_at(T::max(T::select(half == 0, tiles - 1 - item, item), 0));
          }
        } else {
          visit_at(T::max(tiles - 1 - item, 0));
        }
      }
    });
  }

  void trace_packed() const {
    const PackedTiles tiles({*batch_.query_starts, batch_.shape.queries, "query"},
                            {*batch_.key_starts, batch_.shape.keys, "key"}, T::dynamic("batch + 1"), shape_.rows);
    trace_tiles(tiles.slots() * heads_.count, [&](const VisitTile& visit) {
      for (auto [item, head, unused] : grid(tiles.slots(), heads_.count, 1)) {
        const PackedTiles::Slot slot = tiles.at(tiles.slots() - 1 - item);
        T::If(slot.tile * shape_.rows < slot.rows, [&, item = item, head = head] {
          visit({.queries = {slot.batch, slot.rows, slot.first_row},
                 .keys = {slot.batch, slot.other_rows, slot.first_other_row},
                 .head = head,
                 .index = slot.tile,
                 .number = head * tiles.slots() + item,
                 .has_bad_starts = slot.is_bad});
        });
      }
    });
  }

 private:
  /// What becomes of the values that are read although no query of the tile sees them.
  enum class Unseen : std::uint8_t { kept, cleared };

  /// Tiles of one head are neighbours, so that its keys and values stay in L2.
  T::Loop<3> grid(const T::Expr& items, int heads, const T::Expr& batch) const {
    const T::KernelOptions options{.threads = shape_.threads(heads_), .order = T::BlockOrder::linear};
    if (parameters_.schedule() == AttentionSchedule::plain) return T::Kernel(items, heads, batch, options);
    return T::Persistent(items, heads, batch, options);
  }

  /// `for_each_tile` traces a kernel that visits each of the `count` tiles.
  ///
  /// A value that a mask hides gets a weight of 0, which turns NaN and infinity into NaN in every
  /// row of the tile. Clearing such values would stall the tensor cores, so a second kernel does that, only for the
  /// tiles that need it.
  void trace_tiles(const T::Expr& count, const std::function<void(const VisitTile&)>& for_each_tile) const {
    if (!batch_.is_masked()) return for_each_tile([&](const QueryTile& tile) { attend(tile, Unseen::kept); });
    const T::Buffer is_finite = T::alloc_global({count}, T::boolean, "is_finite");
    for_each_tile([&](const QueryTile& tile) {
      const RunningAttention running = attend(tile, Unseen::kept);
      const auto peak = T::alloc_fragment({shape_.rows}, T::f32, "peak");
      T::reduce_absmax(running.out, peak, {.propagate_nan = true});
      for (auto i : T::Parallel(shape_.rows)) {
        T::If(i == 0, [&] { is_finite(tile.number) = peak(i) < T::infinity(T::f32); });
      }
    });
    for_each_tile(
        [&](const QueryTile& tile) { T::If(!is_finite(tile.number), [&] { attend(tile, Unseen::cleared); }); });
  }

  RunningAttention attend(const QueryTile& tile, Unseen unseen) const {
    const Rows &queries = tile.queries, &keys = tile.keys;
    const T::Expr& head = tile.head;
    const bool clears = unseen == Unseen::cleared;
    const int rows = shape_.rows, columns = clears ? std::min(shape_.columns, 32) : shape_.columns;
    const Band band(visibility_, queries.count, keys.count, inputs_.key_ranges, queries.batch);
    const auto first_query = tile.index * rows, last_query = T::min(first_query + rows, queries.count) - 1;
    // Tiles of keys count from the first that any query sees, so that those before it are never read. Under a block
    // mask they must lie within its blocks.
    const auto origin = batch_.coarse ? T::Expr(0) : band.first(0);
    const bool hides_early_keys = visibility_.is_local() || (batch_.coarse && inputs_.key_ranges);
    const auto first_tile = (band.first(first_query) - origin) / columns;
    const auto end_tile = T::ceildiv(T::max(band.end(last_query) - origin, 0), columns);
    const auto key_head = head / heads_.group();

    RunningAttention running(heads_, inputs_, {rows, columns, shape_.stages}, key_head);
    running.take_queries([&](const T::Tile& q) { T::copy(queries.tile(batch_.q, head, first_query, q), q); });
    running.add_sinks([&](const T::Expr& /*row*/) { return head; }, true);
    // Last keys first: the iteration that the compiler peels is then the one that needs a mask.
    for (auto step : T::Pipelined(end_tile - first_tile, {.num_stages = clears ? 0 : shape_.stages})) {
      const auto first_key = origin + (end_tile - 1 - step) * columns;
      const auto within = [&](const T::Expr& low, const T::Expr& high, const T::Expr& first, const T::Expr& end) {
        const auto ends_later = high < end - first_key;
        return hides_early_keys ? ends_later && low >= first - first_key : ends_later;
      };
      batch_.coarse.unless_hidden(queries.batch, head, first_query, first_key, [&](const T::Expr& is_partly_masked) {
        T::copy(keys.tile(batch_.k, key_head, first_key, running.k), running.k);
        // A weight of 0 wouldn't hide a NaN.
        T::copy(keys.tile(batch_.v, key_head, first_key, running.v, batch_.end_of(band)), running.v);
        // Without a band only the last keys can be hidden. Saying so leaves the loop's later iterations without a
        // branch.
        const auto on_edge = visibility_.causal || hides_early_keys ? T::Expr(true) : step == 0;
        running.find_scores({
            .position = [&](const T::Expr& i, const T::Expr& j) -> ScorePosition {
              const auto query = first_query + i;
              return {queries.batch, head, query, first_key + j, queries.count, keys.count, band.own_key(query)};
            },
            .is_visible =
                [&](const T::Expr& i, const T::Expr& j) {
                  return within(j, j, band.first(first_query + i), band.end(first_query + i)) &&
                         batch_.coarse.shows(queries.batch, head, first_query + i, first_key + j);
                },
            .hides_some =
                is_partly_masked || (on_edge && !within(0, columns - 1, band.first(last_query), band.end(first_query))),
        });
        if (clears) running.clear_unseen_values(queries.count - first_query);
        running.add_values();
      });
    }
    if (tile.has_bad_starts) T::If(*tile.has_bad_starts, [&] { T::fill(running.softmax.total, NAN); });
    running.finish();
    T::copy(running.out, queries.exact_tile(batch_.out, head, first_query, running.out));
    if (!batch_.log_sum_exp) return running;
    for (auto i : T::Parallel(rows)) {
      T::If(first_query + i < queries.count,
            [&] { queries.element(*batch_.log_sum_exp, head, first_query + i) = running.softmax.log_sum_exp(i); });
    }
    return running;
  }

  const AttentionParameters& parameters_;
  const ContiguousBatch batch_;
  const Heads& heads_ = parameters_.heads;
  const Visibility& visibility_ = parameters_.visibility;
  const TileShape shape_ = parameters_.tile();
  const SideInputs& inputs_ = batch_.inputs;
};

}  // namespace

void trace_forward(const AttentionParameters& parameters, const MakeAttentionRules& make_rules) {
  const Forward forward(parameters, make_rules);
  parameters.packed ? forward.trace_packed() : forward.trace_batched();
}

}  // namespace tilejit::kernels
