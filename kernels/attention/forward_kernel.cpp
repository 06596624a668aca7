#include "attention/forward_kernel.hpp"

#include <algorithm>
#include <cmath>

#include "attention/band.hpp"
#include "attention/packed_tiles.hpp"
#include "attention/running_attention.hpp"

namespace tilejit::kernels {
namespace {

/// One sequence's rows of the queries or of the keys.
struct Rows {
  T::Expr batch;
  T::Expr count;
  std::optional<T::Expr> packed_start = std::nullopt;

  /// Reaches past the sequence's end, into whatever follows it, unless `end` is given.
  T::Region tile(const T::Tensor& tensor, const T::Expr& head, const T::Expr& first, const T::Tile& like,
                 const std::optional<T::Expr>& end = std::nullopt) const {
    const T::SliceOptions options{end ? std::optional(*end - first) : std::nullopt};
    const auto rows = T::slice(packed_start ? *packed_start + first : first, like.shape()[0], options);
    const auto columns = T::slice(0, like.shape()[1]);
    return packed_start ? tensor(rows, head, columns) : tensor(batch, head, rows, columns);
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

class Forward {
 public:
  Forward(const AttentionParameters& parameters, const MakeAttentionRules& make_rules)
      : parameters_(parameters), make_rules_(make_rules) {}

  void trace_batched() const {
    const auto tiles = T::ceildiv(queries_, shape_.rows);
    const bool paired = parameters_.schedule() == AttentionSchedule::paired;
    trace_tiles(tiles * heads_.count * batch_, [&](const VisitTile& visit) {
      for (auto [item, head, batch] : grid(paired ? T::ceildiv(tiles, 2) : tiles, heads_.count, batch_)) {
        const auto visit_at = [&, head = head, batch = batch](const T::Expr& index) {
          const auto keys = lengths_ ? T::clamp((*lengths_)(batch), 0, keys_) : keys_;
          visit({{batch, queries_}, {batch, keys}, head, index, (batch * heads_.count + head) * tiles + index});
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
    const PackedTiles tiles(*query_starts_, *key_starts_, T::dynamic("batch + 1"), queries_, keys_, shape_.rows);
    trace_tiles(tiles.slots() * heads_.count, [&](const VisitTile& visit) {
      for (auto [item, head, unused] : grid(tiles.slots(), heads_.count, 1)) {
        const PackedTiles::Slot slot = tiles.at(tiles.slots() - 1 - item);
        T::If(slot.tile * shape_.rows < slot.queries, [&, item = item, head = head] {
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

  T::Tensor declare_heads(std::string_view name, int heads, const T::Expr& rows, int size, DType dtype) const {
    if (parameters_.packed) return {name, {rows, heads, size}, dtype, {.exclusive = true}};
    return {name, {batch_, heads, rows, size}, dtype, {.exclusive = true}};
  }

  std::optional<T::Tensor> declare_starts(std::string_view name) const {
    return parameters_.packed ? std::optional(T::Tensor(name, {T::dynamic("batch + 1")}, T::i32)) : std::nullopt;
  }

  T::Extents mask_shape() const {
    if (parameters_.packed) return {batch_, heads_.count, T::dynamic("query blocks"), T::dynamic("key blocks")};
    return {batch_, heads_.count, T::ceildiv(queries_, visibility_.mask_block),
            T::ceildiv(keys_, visibility_.mask_block)};
  }

  /// Tiles of one head are neighbours, so that its keys and values stay in L2.
  T::Loop<3> grid(const T::Expr& items, int heads, const T::Expr& batch) const {
    const T::KernelOptions options{.threads = shape_.threads(heads_), .order = T::BlockOrder::linear};
    if (parameters_.schedule() == AttentionSchedule::plain) return T::Kernel(items, heads, batch, options);
    return T::Persistent(items, heads, batch, options);
  }

  /// `for_each_tile` traces a kernel that visits each of the `count` tiles.
  ///
  /// A value that a mask rule or a block mask hides gets a weight of 0, which turns NaN and infinity into NaN in every
  /// row of the tile. Clearing such values would stall the tensor cores, so a second kernel does that, only for the
  /// tiles that need it.
  void trace_tiles(const T::Expr& count, const std::function<void(const VisitTile&)>& for_each_tile) const {
    if (!inputs_.rules.mask && !inputs_.block_mask)
      return for_each_tile([&](const QueryTile& tile) { attend(tile, Unseen::kept); });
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
    const auto origin = inputs_.block_mask ? T::Expr(0) : band.first(0);
    const bool hides_early_keys = visibility_.is_local() || (inputs_.block_mask && inputs_.key_ranges);
    const auto first_tile = (band.first(first_query) - origin) / columns;
    const auto end_tile = T::ceildiv(T::max(band.end(last_query) - origin, 0), columns);
    const auto key_head = head / heads_.group();
    const auto if_short = [&](bool is_short, const T::Expr& end) {
      return is_short || parameters_.packed ? std::optional(end) : std::nullopt;
    };

    RunningAttention running(heads_, inputs_, {rows, columns, shape_.stages}, key_head);
    T::copy(queries.tile(q_, head, first_query, running.q), running.q);
    running.add_sinks([&](const T::Expr& /*row*/) { return head; }, true);
    // Last keys first: the trip that the compiler peels is then the one that needs a mask.
    for (auto step : T::Pipelined(end_tile - first_tile, {.num_stages = clears ? 0 : shape_.stages})) {
      const auto first_key = origin + (end_tile - 1 - step) * columns;
      const auto within = [&](const T::Expr& low, const T::Expr& high, const T::Expr& first, const T::Expr& end) {
        const auto ends_later = high < end - first_key;
        return hides_early_keys ? ends_later && low >= first - first_key : ends_later;
      };
      const auto meet_keys = [&] {
        T::copy(keys.tile(k_, key_head, first_key, running.k), running.k);
        // A weight of 0 wouldn't hide a NaN.
        T::copy(
            keys.tile(v_, key_head, first_key, running.v, if_short(lengths_ || inputs_.key_ranges, band.range_end())),
            running.v);
        // Without a band only the last keys can be hidden. Saying so leaves the loop's later trips without a branch.
        const auto on_edge = visibility_.causal || hides_early_keys ? T::Expr(true) : step == 0;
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
      };
      if (inputs_.block_mask) {
        const int side = visibility_.mask_block;
        T::If((*inputs_.block_mask)(queries.batch, head, first_query / side, first_key / side), meet_keys);
      } else {
        meet_keys();
      }
    }
    if (tile.has_bad_starts) T::If(*tile.has_bad_starts, [&] { T::fill(running.softmax.total, NAN); });
    running.finish();
    T::copy(running.out, queries.tile(out_, head, first_query, running.out, if_short(false, queries.count)));
    if (!log_sum_exp_) return running;
    for (auto i : T::Parallel(rows)) {
      T::If(first_query + i < queries.count,
            [&] { queries.element(*log_sum_exp_, head, first_query + i) = running.softmax.log_sum_exp(i); });
    }
    return running;
  }

  const AttentionParameters& parameters_;
  const MakeAttentionRules& make_rules_;
  const Heads& heads_ = parameters_.heads;
  const Visibility& visibility_ = parameters_.visibility;
  const TileShape shape_ = parameters_.tile();
  const T::Expr queries_ = T::dynamic("queries"), keys_ = T::dynamic("keys");
  const T::Expr batch_ = parameters_.packed ? T::dynamic("batch + 1") - 1 : T::dynamic("batch");

  const T::Tensor q_ = declare_heads("q", heads_.count, queries_, heads_.size, heads_.dtype);
  const T::Tensor k_ = declare_heads("k", heads_.key_count, keys_, heads_.size, heads_.kv_dtype);
  const T::Tensor v_ = declare_heads("v", heads_.key_count, keys_, heads_.value_size, heads_.kv_dtype);
  const T::Tensor out_ = declare_heads("out", heads_.count, queries_, heads_.value_size, heads_.dtype);
  const std::optional<T::Tensor> log_sum_exp_ = tensor_if(
      parameters_.log_sum_exp, "log_sum_exp",
      parameters_.packed ? T::Extents{queries_, heads_.count} : T::Extents{batch_, heads_.count, queries_}, T::f32);
  const std::optional<T::Tensor> query_starts_ = declare_starts("query_starts"),
                                 key_starts_ = declare_starts("key_starts");
  const std::optional<T::Tensor> lengths_ = tensor_if(parameters_.lengths, "lengths", {batch_}, T::i32);
  const SideInputs inputs_{heads_, visibility_, batch_, [this] { return mask_shape(); }, make_rules_};
};

}  // namespace

void trace_forward(const AttentionParameters& parameters, const MakeAttentionRules& make_rules) {
  const Forward forward(parameters, make_rules);
  parameters.packed ? forward.trace_packed() : forward.trace_batched();
}

}  // namespace tilejit::kernels
