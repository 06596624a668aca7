// With P = exp(S - log_sum_exp) and D = the sum of each row of out * dOut:
//
//   dV = P^T dOut      dS = P * (dOut V^T - D)      dK = dS^T Q      dQ = dS K
//
// A block owns a tile of keys, and keeps their dK and dV in registers while it meets the queries of all their heads. dQ
// is either added up across those blocks, in no fixed order, or made by a kernel whose blocks own queries.
#include "attention/backward_kernels.hpp"

#include <numbers>

#include "attention/contiguous_batch.hpp"
#include "attention/packed_tiles.hpp"

namespace tilejit::kernels {
namespace {

constexpr float log2_e = std::numbers::log2e_v<float>;

/// A tile of one sequence's queries or keys, for one head.
struct Owned {
  Rows queries, keys;
  T::Expr head, first;
  T::Expr number;  ///< Among the head's tiles.
  T::Expr meets_last_first = true;
};

/// The tiles of the queries, or of the keys, of all sequences.
class Tiling {
 public:
  Tiling(const ContiguousBatch& batch, bool of_keys, int rows) : batch_(batch), of_keys_(of_keys), rows_(rows) {
    if (!batch.shape.packed) return;
    const ContiguousShape& shape = batch.shape;
    const PackedTiles::Side queries{*batch.query_starts, shape.queries, "query"},
        keys{*batch.key_starts, shape.keys, "key"};
    packed_.emplace(of_keys ? keys : queries, of_keys ? queries : keys, T::dynamic("batch + 1"), rows);
  }

  T::Expr count() const { return packed_ ? packed_->slots() : each() * batch_.shape.batch; }

  /// Traces a kernel. Under a causal mask the first keys and the last queries have the most work, so they start first.
  void for_each(int heads, int threads, const std::function<void(const Owned&)>& visit) const {
    const auto items = packed_ ? packed_->slots() : each();
    for (auto [item, head, batch] :
         T::Kernel(items, heads, packed_ ? T::Expr(1) : batch_.shape.batch, options(threads))) {
      const auto index = of_keys_ ? item : T::max(items - 1 - item, 0);
      if (packed_) {
        const PackedTiles::Slot slot = packed_->at(index);
        const Rows own{slot.batch, slot.rows, slot.first_row}, other{slot.batch, slot.other_rows, slot.first_other_row};
        T::If(slot.tile * rows_ < slot.rows, [&, head = head] {
          visit({of_keys_ ? other : own, of_keys_ ? own : other, head, slot.tile * rows_, index});
        });
      } else {
        visit({batch_.queries_of(batch), batch_.keys_of(batch), head, index * rows_, batch * items + index});
      }
    }
  }

  /// The same for the keys of a causal batch, with a long tile and a short one for each block, so that all take equally
  /// long. They meet the long one's queries downwards and the short one's upwards. So at any time the blocks of a head
  /// are at just two tiles of queries, which stay in L2.
  void for_each_in_pairs(int heads, int threads, const std::function<void(const Owned&)>& visit) const {
    for (auto [item, head, batch] : T::Kernel(T::ceildiv(each(), 2), heads, batch_.shape.batch, options(threads))) {
      for (auto half : T::Serial(T::min(each() - 2 * item, 2))) {
        const auto index = T::max(T::select(half == 0, item, each() - 1 - item), 0);
        visit(
            {batch_.queries_of(batch), batch_.keys_of(batch), head, index * rows_, batch * each() + index, half == 0});
      }
    }
  }

 private:
  static T::KernelOptions options(int threads) {
    return {.threads = threads, .order = T::BlockOrder::linear, .early_start = true};
  }
  T::Expr each() const { return T::ceildiv(of_keys_ ? batch_.shape.keys : batch_.shape.queries, rows_); }

  const ContiguousBatch& batch_;
  bool of_keys_;
  int rows_;
  std::optional<PackedTiles> packed_;
};

/// Where a tile of scores lies. Its rows are keys if it `is_transposed`.
struct Meeting {
  const Rows &queries, &keys;
  const Band& band;
  T::Expr head, first_query, first_key;
  bool is_transposed;
  T::Expr is_partly_masked;
};

class Backward {
 public:
  Backward(const AttentionBackwardParameters& parameters, const MakeAttentionRules& make_rules)
      : parameters_(parameters), make_rules_(make_rules) {}

  void trace() const {
    if (batch_.inputs.rules.score)
      throw Error("attention's backward pass takes no score rule, since it can't differentiate one.");
    const Tiling query_tiles(batch_, false, by_queries_.rows);
    prepare(query_tiles);
    const Tiling key_tiles(batch_, true, by_keys_.rows);
    const auto visit_keys = [&](const Owned& tile) { own_keys(tile); };
    if (parameters_.visibility.causal && !parameters_.may_hide_keys() && !batch_.is_masked()) {
      key_tiles.for_each_in_pairs(heads_.key_count, by_keys_.threads, visit_keys);
    } else {
      key_tiles.for_each(heads_.key_count, by_keys_.threads, visit_keys);
    }
    query_tiles.for_each(heads_.count, by_queries_.threads,
                         [&](const Owned& tile) { adds_ ? round_sums(tile) : own_queries(tile); });
  }

 private:
  void prepare(const Tiling& tiles) const {
    const int rows = by_queries_.rows;
    const auto sink_parts =
        sink_gradient_
            ? std::optional(T::alloc_global({heads_.count, T::ceildiv(tiles.count(), 4) * 4}, T::f32, "sink_parts"))
            : std::nullopt;
    if (sink_parts)
      for_each_part(tiles, [&](const T::Expr& head, const T::Expr& part) { (*sink_parts)(head, part) = 0; });
    tiles.for_each(heads_.count, 256, [&](const Owned& tile) {
      const Rows& queries = tile.queries;
      const auto outs = T::alloc_fragment({rows, value_width_}, T::f32, "outs");
      const auto gradients = T::alloc_fragment({rows, value_width_}, T::f32, "gradients");
      const auto delta = T::alloc_fragment({rows}, T::f32, "delta"), shift = T::alloc_fragment({rows}, T::f32, "shift");
      T::copy(queries.exact_tile(batch_.out, tile.head, tile.first, outs), outs);
      T::copy(queries.exact_tile(out_gradient_, tile.head, tile.first, outs), gradients);
      for (auto [i, j] : T::Parallel(rows, value_width_)) outs(i, j) *= gradients(i, j);
      T::reduce_sum(outs, delta);
      for (auto i : T::Parallel(rows)) {
        const T::Expr log = queries.element(*batch_.log_sum_exp, tile.head, tile.first + i);
        if (log_sum_exp_gradient_) delta(i) -= queries.element(*log_sum_exp_gradient_, tile.head, tile.first + i);
        // A row that sees no key has only scores of -inf.
        shift(i) = T::select(log == -T::infinity(T::f32), 0, log * log2_e);
      }
      T::copy(shift, per_query(shifts_, queries, tile.head, tile.first, rows));
      T::copy(delta, per_query(deltas_, queries, tile.head, tile.first, rows));
      if (adds_) {
        const auto zeros = T::alloc_fragment({rows, key_width_}, T::f32, "zeros");
        T::clear(zeros);
        T::copy(zeros, queries.exact_tile(*q_sums_, tile.head, tile.first, zeros), {.tma = false});
      }
      if (!sink_parts) return;
      const auto part = T::alloc_fragment({1}, T::f32, "part");
      for (auto i : T::Parallel(rows)) {
        const auto weight = T::exp2((*batch_.inputs.sinks)(tile.head) * log2_e - shift(i));
        delta(i) = T::select(tile.first + i < queries.count, weight * delta(i), 0);
      }
      T::reduce_sum(delta, part);
      (*sink_parts)(tile.head, tile.number) = -part(0);
    });
    if (sink_parts) add_up_sinks(*sink_parts, tiles.count());
  }

  void for_each_part(const Tiling& tiles, const std::function<void(const T::Expr&, const T::Expr&)>& visit) const {
    constexpr int threads = 128;
    for (auto [block, head] : T::Kernel(T::ceildiv(tiles.count(), threads), heads_.count)) {
      for (auto i : T::Parallel(threads)) visit(head, block * threads + i);
    }
  }

  void add_up_sinks(const T::Buffer& parts, const T::Expr& count) const {
    constexpr int threads = 128;
    for (auto head : T::Kernel(heads_.count, {.early_start = true})) {
      const auto sums = T::alloc_fragment({threads}, T::f32, "sums"), total = T::alloc_fragment({1}, T::f32, "total");
      T::clear(sums);
      for (auto round : T::Serial(T::ceildiv(count, threads))) {
        for (auto i : T::Parallel(threads)) sums(i) += parts(head, round * threads + i);
      }
      T::reduce_sum(sums, total);
      (*sink_gradient_)(head) = total(0);
    }
  }

  void own_keys(const Owned& tile) const {
    const Rows &queries = tile.queries, &keys = tile.keys;
    const int rows = by_keys_.rows, columns = by_keys_.columns;
    const Band band(parameters_.visibility, queries.count, keys.count, batch_.inputs.key_ranges, queries.batch);
    const auto k = shared(rows, key_width_, "k_tile"), v = shared(rows, value_width_, "v_tile");
    const auto q = shared(columns, key_width_, "q_tile"), d_out = shared(columns, value_width_, "d_out");
    const auto shift = T::alloc_shared({columns}, T::f32, "shift"), delta = T::alloc_shared({columns}, T::f32, "delta");
    const auto dk = T::alloc_fragment({rows, key_width_}, T::f32, "dk"),
               dv = T::alloc_fragment({rows, value_width_}, T::f32, "dv");
    T::copy(keys.tile(batch_.k, tile.head, tile.first, k), k);
    T::copy(keys.tile(batch_.v, tile.head, tile.first, v), v);
    if (parameters_.may_hide_keys() || batch_.is_masked()) {
      clear_unseen(k, tile.first, band);
      clear_unseen(v, tile.first, band);
    }
    T::clear(dk);
    T::clear(dv);

    const auto first_tile = band.first_query(tile.first) / columns;
    const auto is_seen = tile.first < band.range_end() && tile.first + rows > band.first(0);
    const auto tiles =
        T::select(is_seen, T::max(T::ceildiv(band.end_query(tile.first + rows - 1), columns) - first_tile, 0), 0);
    // Under a causal mask, tiles of keys have their last queries in common. Starting there, they share them in L2.
    const bool is_triangle = parameters_.visibility.causal && !parameters_.visibility.is_local();
    const auto pivot = T::select(tile.meets_last_first, first_tile + tiles - 1, -first_tile);
    for (auto step : T::Pipelined(tiles * heads_.group(), {.num_stages = by_keys_.stages})) {
      const auto head = tile.head * heads_.group() + step % heads_.group();
      const auto turn = step / heads_.group();
      const auto first_query = (is_triangle ? T::max(T::abs(pivot - turn), 0) : first_tile + turn) * columns;
      batch_.coarse.unless_hidden(queries.batch, head, first_query, tile.first, [&](const T::Expr& is_partly_masked) {
        const auto p = T::alloc_fragment({rows, columns}, T::f32, "p"),
                   dp = T::alloc_fragment({rows, columns}, T::f32, "dp");
        const auto weights = left_operand(by_keys_, "weights"), ds = left_operand(by_keys_, "ds");
        // Queries past the end are zeros with a gradient of zero, so they add nothing.
        T::copy(queries.exact_tile(batch_.q, head, first_query, q), q);
        T::copy(queries.exact_tile(out_gradient_, head, first_query, d_out), d_out);
        T::copy(per_query(shifts_, queries, head, first_query, columns), shift);
        T::copy(per_query(deltas_, queries, head, first_query, columns), delta);

        T::gemm(k, q, p, {.transpose_b = true, .clear_accum = true});
        find_weights({queries, keys, band, head, first_query, tile.first, true, is_partly_masked}, p, shift, &weights);
        T::gemm(weights, d_out, dv);
        T::gemm(v, d_out, dp, {.transpose_b = true, .clear_accum = true});
        for (auto [i, j] : T::Parallel(rows, columns)) ds(i, j) = score_gradient(p(i, j), dp(i, j), delta(j));
        T::gemm(ds, q, dk);
        if (!adds_) return;
        const T::Tile ds_shared = by_keys_.splits_rows() ? shared(rows, columns, "ds_shared") : ds;
        const auto dq = T::alloc_fragment({columns, key_width_}, T::f32, "dq");
        if (by_keys_.splits_rows()) T::copy(ds, ds_shared);
        T::gemm(ds_shared, k, dq, {.transpose_a = true, .clear_accum = true});
        T::atomic_add(queries.exact_tile(*q_sums_, head, first_query, dq), dq);
      });
    }
    const Rows stored{keys.batch, shape_.packed ? keys.count : shape_.keys, keys.packed_start};
    store_scaled(dk, stored, k_gradient_, tile);
    T::copy(dv, stored.exact_tile(v_gradient_, tile.head, tile.first, dv));
  }

  void own_queries(const Owned& tile) const {
    const Rows &queries = tile.queries, &keys = tile.keys;
    const int rows = by_queries_.rows, columns = by_queries_.columns;
    const Band band(parameters_.visibility, queries.count, keys.count, batch_.inputs.key_ranges, queries.batch);
    const auto q = shared(rows, key_width_, "q_tile"), d_out = shared(rows, value_width_, "d_out");
    const auto k = shared(columns, key_width_, "k_tile"), v = shared(columns, value_width_, "v_tile");
    const auto shift = T::alloc_fragment({rows}, T::f32, "shift"), delta = T::alloc_fragment({rows}, T::f32, "delta");
    const auto dq = T::alloc_fragment({rows, key_width_}, T::f32, "dq");
    T::copy(queries.tile(batch_.q, tile.head, tile.first, q), q);
    T::copy(queries.tile(out_gradient_, tile.head, tile.first, d_out), d_out);
    T::copy(per_query(shifts_, queries, tile.head, tile.first, rows), shift);
    T::copy(per_query(deltas_, queries, tile.head, tile.first, rows), delta);
    T::clear(dq);

    const auto origin = batch_.coarse ? T::Expr(0) : band.first(0), key_head = tile.head / heads_.group();
    const auto end = T::max(band.end(T::min(tile.first + rows, queries.count) - 1) - origin, 0);
    for (auto step : T::Pipelined((band.first(tile.first) - origin) / columns, T::ceildiv(end, columns),
                                  {.num_stages = by_queries_.stages})) {
      const auto first_key = origin + step * columns;
      batch_.coarse.unless_hidden(
          queries.batch, tile.head, tile.first, first_key, [&](const T::Expr& is_partly_masked) {
            const auto p = T::alloc_fragment({rows, columns}, T::f32, "p"),
                       dp = T::alloc_fragment({rows, columns}, T::f32, "dp");
            const auto ds = left_operand(by_queries_, "ds");
            T::copy(keys.tile(batch_.k, key_head, first_key, k, batch_.end_of(band)), k);
            T::copy(keys.tile(batch_.v, key_head, first_key, v, batch_.end_of(band)), v);
            if (batch_.is_masked()) clear_unseen(k, first_key, band);
            T::gemm(q, k, p, {.transpose_b = true, .clear_accum = true});
            T::gemm(d_out, v, dp, {.transpose_b = true, .clear_accum = true});
            find_weights({queries, keys, band, tile.head, tile.first, first_key, false, is_partly_masked}, p, shift,
                         nullptr);
            for (auto [i, j] : T::Parallel(rows, columns)) ds(i, j) = score_gradient(p(i, j), dp(i, j), delta(i));
            T::gemm(ds, k, dq);
          });
    }
    store_scaled(dq, queries, q_gradient_, tile);
  }

  void round_sums(const Owned& tile) const {
    const auto dq = T::alloc_fragment({by_queries_.rows, key_width_}, T::f32, "dq");
    T::copy(tile.queries.exact_tile(*q_sums_, tile.head, tile.first, dq), dq);
    store_scaled(dq, tile.queries, q_gradient_, tile);
  }

  /// Takes q @ k^T in `p`, and leaves there P times the soft cap's slope. `weights` gets P itself.
  void find_weights(const Meeting& at, const T::Tile& p, const T::Tile& shift, const T::Tile* weights) const {
    const int rows = p.shape()[0], columns = p.shape()[1];
    const auto replace = [&](const auto& with) {
      for (auto [i, j] : T::Parallel(rows, columns))
        p(i, j) = with(p(i, j), at.is_transposed ? j : i, at.is_transposed ? i : j, i, j);
    };
    const auto hide_unless = [&](const auto& is_visible) {
      replace([&](const T::Expr& score, const T::Expr& query, const T::Expr& key, const auto&...) {
        return T::select(is_visible(at.first_query + query, at.first_key + key), score, -T::infinity(T::f32));
      });
    };
    const float cap = heads_.soft_cap, scale = heads_.score_scale();
    if (cap > 0) replace([&](const T::Expr& score, const auto&...) { return T::fast_tanh(score * (scale / cap)); });
    if (batch_.inputs.rules.mask) {
      hide_unless([&](const T::Expr& query, const T::Expr& key) {
        return batch_.inputs.rules.mask(
            {at.queries.batch, at.head, query, key, at.queries.count, at.keys.count, at.band.own_key(query)});
      });
    }
    const auto last_query = T::min(at.first_query + (at.is_transposed ? columns : rows), at.queries.count) - 1;
    const auto end_key = at.first_key + (at.is_transposed ? rows : columns);
    T::If(at.is_partly_masked || at.first_key < at.band.first(last_query) || end_key > at.band.end(at.first_query),
          [&] {
            hide_unless([&](const T::Expr& query, const T::Expr& key) {
              return key >= at.band.first(query) && key < at.band.end(query) &&
                     batch_.coarse.shows(at.queries.batch, at.head, query, key);
            });
          });
    replace(
        [&](const T::Expr& score, const T::Expr& query, const T::Expr& /*key*/, const T::Expr& i, const T::Expr& j) {
          const auto weight = T::exp2(T::fma(score, (cap > 0 ? cap : scale) * log2_e, -shift(query)));
          if (weights != nullptr && cap > 0) (*weights)(i, j) = weight;
          return cap > 0 ? weight * T::max(1 - score * score, 0) : weight;  // A hidden score's slope is 0, not -inf.
        });
    if (weights != nullptr && cap == 0) T::copy(p, *weights);
  }

  /// Without the scale. A value that only a mask hides may hold anything.
  T::Expr score_gradient(const T::Expr& weight, const T::Expr& dp, const T::Expr& delta) const {
    return batch_.is_masked() ? T::select(weight == 0, 0, weight * (dp - delta)) : weight * (dp - delta);
  }

  /// A weight of 0 wouldn't hide a NaN. One that a query does see has reached its result, and spreads from there.
  void clear_unseen(const T::Tile& tile, const T::Expr& first_key, const Band& band) const {
    const auto first = band.first(0) - first_key, end = band.range_end() - first_key;
    T::If(batch_.is_masked() ? T::Expr(true) : first > 0 || end < tile.shape()[0], [&] {
      for (auto [i, j] : T::Parallel(tile.shape()[0], tile.shape()[1]))
        tile(i, j) = T::select(i >= first && i < end && T::abs(tile(i, j)) < T::infinity(T::f32), tile(i, j), 0);
    });
  }

  void store_scaled(const T::Tile& sums, const Rows& rows, const T::Tensor& gradient, const Owned& tile) const {
    for (auto [i, j] : T::Parallel(sums.shape()[0], sums.shape()[1])) sums(i, j) *= heads_.score_scale();
    T::copy(sums, rows.exact_tile(gradient, tile.head, tile.first, sums));
  }

  /// In `shifts_` or `deltas_`.
  T::Region per_query(const T::Buffer& values, const Rows& queries, const T::Expr& head, const T::Expr& first,
                      int count) const {
    if (!shape_.packed) return values(queries.batch, head, T::slice(first, count));
    // Each sequence starts on a whole access, within the room that it has to spare.
    const auto start = (*queries.packed_start / 4 + queries.batch) * 4;
    return values(0, head, T::slice(start + first, count, {.valid = queries.count - first}));
  }
  T::Buffer alloc_per_query(std::string_view name) const {
    if (shape_.packed)
      return T::alloc_global({1, heads_.count, (shape_.queries / 4 + shape_.batch + 1) * 4}, T::f32, name);
    return T::alloc_global(
        {shape_.batch, heads_.count, T::ceildiv(shape_.queries, by_queries_.rows) * by_queries_.rows}, T::f32, name);
  }

  T::Tile shared(int rows, int columns, std::string_view name) const {
    return T::alloc_shared({rows, columns}, heads_.dtype, name);
  }
  T::Tile left_operand(const BackwardTile& tile, std::string_view name) const {
    return tile.splits_rows() ? T::alloc_fragment({tile.rows, tile.columns}, heads_.dtype, name)
                              : shared(tile.rows, tile.columns, name);
  }
  T::Tensor declare(std::string_view name, int heads, const T::Expr& rows, int size) const {
    return {name, shape_.of_heads(heads, rows, size), heads_.dtype, {.exclusive = true}};
  }

  const AttentionBackwardParameters& parameters_;
  const MakeAttentionRules& make_rules_;
  const Heads& heads_ = parameters_.heads;
  const bool adds_ = parameters_.adds_q_gradient();
  const BackwardTile by_keys_ = parameters_.tile_of_keys(), by_queries_ = parameters_.tile_of_queries();
  const int key_width_ = BackwardTile::width(heads_.size), value_width_ = BackwardTile::width(heads_.value_size);
  const ContiguousShape shape_{parameters_.packed};

  const T::Tensor out_gradient_ = declare("out_gradient", heads_.count, shape_.queries, heads_.value_size);
  const T::Tensor q_gradient_ = declare("q_gradient", heads_.count, shape_.queries, heads_.size);
  const T::Tensor k_gradient_ = declare("k_gradient", heads_.key_count, shape_.keys, heads_.size);
  const T::Tensor v_gradient_ = declare("v_gradient", heads_.key_count, shape_.keys, heads_.value_size);
  const std::optional<T::Tensor> log_sum_exp_gradient_ =
      tensor_if(parameters_.log_sum_exp_gradient, "log_sum_exp_gradient", shape_.of_queries(heads_.count), T::f32);
  const std::optional<T::Tensor> sink_gradient_ =
      tensor_if(parameters_.sink_gradient, "sink_gradient", {heads_.count}, heads_.sink_dtype);
  const ContiguousBatch batch_{parameters_, true, make_rules_};

  const T::Buffer shifts_ = alloc_per_query("shifts"), deltas_ = alloc_per_query("deltas");
  const std::optional<T::Buffer> q_sums_ =
      adds_
          ? std::optional(T::alloc_global(shape_.of_heads(heads_.count, shape_.queries, heads_.size), T::f32, "q_sums"))
          : std::nullopt;
};

}  // namespace

void trace_backward(const AttentionBackwardParameters& parameters, const MakeAttentionRules& make_rules) {
  Backward(parameters, make_rules).trace();
}

}  // namespace tilejit::kernels
