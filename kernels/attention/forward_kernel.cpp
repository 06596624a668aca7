#include "attention/forward_kernel.hpp"

#include <algorithm>
#include <cmath>

#include "attention/packed_tiles.hpp"
#include "attention/running_attention.hpp"

namespace tilejit::kernels {
namespace {

/// One sequence's rows of the queries or of the keys.
struct Rows {
  T::Expr batch;
  T::Expr count;
  std::optional<T::Expr> packed_start = std::nullopt;

  /// Reaches past the sequence's end, into whatever follows it.
  T::Region tile(const T::Tensor& tensor, const T::Expr& head, const T::Expr& first, int size) const {
    if (packed_start) return tensor(T::slice(*packed_start + first, size), head, T::all);
    return tensor(batch, head, T::slice(first, size), T::all);
  }

  /// Ends with the sequence.
  T::Region exact_tile(const T::Tensor& tensor, const T::Expr& head, const T::Expr& first, int size) const {
    if (packed_start) return tensor(T::slice(*packed_start + first, size, {.valid = count - first}), head, T::all);
    return tile(tensor, head, first, size);
  }

  T::Element element(const T::Tensor& tensor, const T::Expr& head, const T::Expr& row) const {
    return packed_start ? tensor(*packed_start + row, head) : tensor(batch, head, row);
  }
};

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

/// The keys that a query sees: from `first` up to `end`. Both grow with the query.
struct Band {
  const AttentionParameters& parameters;
  T::Expr queries;
  T::Expr keys;

  T::Expr own_key(const T::Expr& query) const { return query + (keys - queries); }
  /// Never more than the lengths, so that no sum below overflows.
  T::Expr window() const { return T::min(parameters.window, T::max(queries, keys)); }

  T::Expr first(const T::Expr& query) const {
    return parameters.window > 0 ? T::max(own_key(query) + 1 - window(), 0) : T::Expr(0);
  }
  T::Expr end(const T::Expr& query) const {
    if (parameters.causal) return T::min(own_key(query) + 1, keys);
    return parameters.window > 0 ? T::min(own_key(query) + window(), keys) : keys;
  }
};

class Forward {
 public:
  explicit Forward(const AttentionParameters& parameters)
      : parameters_(parameters),
        q_(declare_heads("q", heads_.count, queries_)),
        k_(declare_heads("k", heads_.key_count, keys_)),
        v_(declare_heads("v", heads_.key_count, keys_)),
        out_(declare_heads("out", heads_.count, queries_)) {
    if (!parameters.log_sum_exp) return;
    log_sum_exp_.emplace("log_sum_exp",
                         parameters.packed ? T::Extents{queries_, heads_.count}
                                           : T::Extents{T::dynamic("batch"), heads_.count, queries_},
                         T::f32);
  }

  void trace_batched(const MakeAttentionRules& make_rules) const {
    const auto tiles = T::ceildiv(queries_, tuning_.tile_queries), batch_size = T::dynamic("batch");
    const bool paired = tuning_.schedule == AttentionSchedule::paired;
    trace_tiles(make_rules(), tiles * heads_.count * batch_size, [&](const VisitTile& visit) {
      for (auto [item, head, batch] : grid(paired ? T::ceildiv(tiles, 2) : tiles, heads_.count, batch_size)) {
        const auto visit_at = [&, head = head, batch = batch](const T::Expr& index) {
          visit({{batch, queries_}, {batch, keys_}, head, index, (batch * heads_.count + head) * tiles + index});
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

  void trace_packed(const MakeAttentionRules& make_rules) const {
    const auto bounds = T::dynamic("batch + 1");
    const T::Tensor query_starts("query_starts", {bounds}, T::i32), key_starts("key_starts", {bounds}, T::i32);
    const AttentionRules rules = make_rules();
    const PackedTiles tiles(query_starts, key_starts, bounds, queries_, keys_, tuning_.tile_queries);
    trace_tiles(rules, tiles.slots() * heads_.count, [&](const VisitTile& visit) {
      for (auto [item, head, unused] : grid(tiles.slots(), heads_.count, 1)) {
        const PackedTiles::Slot slot = tiles.at(tiles.slots() - 1 - item);
        T::If(slot.tile * tuning_.tile_queries < slot.queries, [&, item = item, head = head] {
          visit({.queries = {slot.batch, slot.queries, slot.first_query},
                 .keys = {slot.batch, slot.keys, slot.first_key},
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

  T::Tensor declare_heads(std::string_view name, int heads, const T::Expr& rows) const {
    if (parameters_.packed) return {name, {rows, heads, heads_.size}, heads_.dtype, {.exclusive = true}};
    return {name, {T::dynamic("batch"), heads, rows, heads_.size}, heads_.dtype, {.exclusive = true}};
  }

  /// Tiles of one head are neighbours, so that its keys and values stay in L2.
  T::Loop<3> grid(const T::Expr& items, int heads, const T::Expr& batch) const {
    const T::KernelOptions options{.threads = 2 * tuning_.tile_queries, .order = T::BlockOrder::linear};
    if (tuning_.schedule == AttentionSchedule::plain) return T::Kernel(items, heads, batch, options);
    return T::Persistent(items, heads, batch, options);
  }

  /// `for_each_tile` traces a kernel that visits each of the `count` tiles.
  ///
  /// A value that a mask rule hides gets a weight of 0, which turns NaN and infinity into NaN in every row of the tile.
  /// Clearing such values would stall the tensor cores, so a second kernel does that, only for the tiles that need it.
  void trace_tiles(const AttentionRules& rules, const T::Expr& count,
                   const std::function<void(const VisitTile&)>& for_each_tile) const {
    if (!rules.mask) return for_each_tile([&](const QueryTile& tile) { attend(rules, tile, Unseen::kept); });
    const T::Buffer is_finite = T::alloc_global({count}, T::boolean, "is_finite");
    for_each_tile([&](const QueryTile& tile) {
      const RunningAttention running = attend(rules, tile, Unseen::kept);
      const auto peak = T::alloc_fragment({tuning_.tile_queries}, T::f32, "peak");
      T::reduce_absmax(running.out, peak, {.propagate_nan = true});
      for (auto i : T::Parallel(tuning_.tile_queries)) {
        T::If(i == 0, [&] { is_finite(tile.number) = peak(i) < T::infinity(T::f32); });
      }
    });
    for_each_tile(
        [&](const QueryTile& tile) { T::If(!is_finite(tile.number), [&] { attend(rules, tile, Unseen::cleared); }); });
  }

  RunningAttention attend(const AttentionRules& rules, const QueryTile& tile, Unseen unseen) const {
    const Rows &queries = tile.queries, &keys = tile.keys;
    const T::Expr& head = tile.head;
    const bool clears = unseen == Unseen::cleared;
    const int rows = tuning_.tile_queries, columns = clears ? std::min(tuning_.tile_keys, 32) : tuning_.tile_keys;
    const Band band{parameters_, queries.count, keys.count};
    const auto first_query = tile.index * rows, last_query = T::min(first_query + rows, queries.count) - 1;
    // Tiles of keys count from the first that any query sees, so that those before it are never read.
    const auto origin = band.first(0);
    const auto first_tile = (band.first(first_query) - origin) / columns;
    const auto end_tile = T::ceildiv(T::max(band.end(last_query) - origin, 0), columns);
    const auto key_head = head / heads_.group();

    RunningAttention running(heads_, rules, rows, columns);
    T::copy(queries.tile(q_, head, first_query, rows), running.q);
    // Last keys first: the trip that the compiler peels is then the one that needs a mask.
    for (auto step : T::Pipelined(end_tile - first_tile, {.num_stages = clears ? 0 : tuning_.stages})) {
      const auto first_key = origin + (end_tile - 1 - step) * columns;
      T::copy(keys.tile(k_, key_head, first_key, columns), running.k);
      // A weight of 0 wouldn't hide a NaN.
      T::copy(keys.exact_tile(v_, key_head, first_key, columns), running.v);
      const auto within = [&](const T::Expr& low, const T::Expr& high, const T::Expr& first, const T::Expr& end) {
        const auto ends_later = high < end - first_key;
        return parameters_.window > 0 ? ends_later && low >= first - first_key : ends_later;
      };
      // Without a band only the last keys can be hidden. Saying so leaves the loop's later trips without a branch.
      const auto on_edge = parameters_.causal || parameters_.window > 0 ? T::Expr(true) : step == 0;
      running.find_scores({
          .position = [&](const T::Expr& i, const T::Expr& j) -> ScorePosition {
            const auto query = first_query + i;
            return {queries.batch, head, query, first_key + j, queries.count, keys.count, band.own_key(query)};
          },
          .is_visible =
              [&](const T::Expr& i, const T::Expr& j) {
                return within(j, j, band.first(first_query + i), band.end(first_query + i));
              },
          .hides_some = on_edge && !within(0, columns - 1, band.first(last_query), band.end(first_query)),
      });
      if (clears) running.clear_unseen_values(queries.count - first_query);
      running.add_values();
    }
    if (tile.has_bad_starts) T::If(*tile.has_bad_starts, [&] { T::fill(running.softmax.total, NAN); });
    running.softmax.normalize(running.out);
    T::copy(running.out, queries.exact_tile(out_, head, first_query, rows));
    if (!log_sum_exp_) return running;
    for (auto i : T::Parallel(rows)) {
      T::If(first_query + i < queries.count,
            [&] { queries.element(*log_sum_exp_, head, first_query + i) = running.softmax.log_sum_exp(i); });
    }
    return running;
  }

  const AttentionParameters& parameters_;
  const Heads& heads_ = parameters_.heads;
  const AttentionTuning& tuning_ = parameters_.tuning;
  const T::Expr queries_ = T::dynamic("queries"), keys_ = T::dynamic("keys");
  const T::Tensor q_, k_, v_, out_;
  std::optional<T::Tensor> log_sum_exp_;
};

}  // namespace

void trace_forward(const AttentionParameters& parameters, const MakeAttentionRules& make_rules) {
  const Forward forward(parameters);
  parameters.packed ? forward.trace_packed(make_rules) : forward.trace_batched(make_rules);
}

}  // namespace tilejit::kernels
