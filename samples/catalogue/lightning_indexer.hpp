// DeepSeek's lightning indexer, which scores the keys that sparse attention then chooses from:
//
//   logits[t, s] = scales[s] * sum over heads h of weights[t, h] * relu(q[t, h] . k[s])
//
// for the keys from starts[t] up to ends[t], and minus infinity for all others. A block keeps a tile of keys and
// streams the heads of 64 queries past it. So the sum over heads is elementwise, and costs two instructions a score.
//
//   Q [queries, heads, head_size] e4m3     Weights [queries, heads] f32     Starts, Ends [queries] i32
//   K [keys, head_size] e4m3               Scales  [keys] f32               Logits [queries, keys] f32
#pragma once
#include <tilejit/lang.hpp>

namespace lightning_indexer {

namespace T = tilejit::lang;

constexpr int tile_queries = 64;

/// Warpgroups split the keys. With three, the tensor cores stay busy while each sums its scores.
inline void kernel(int heads, int head_size, int tile_keys, int stages, int threads, bool persistent) {
  const auto queries = T::dynamic("queries"), keys = T::dynamic("keys");
  const T::Tensor Q("Q", {queries, heads, head_size}, T::e4m3), K("K", {keys, head_size}, T::e4m3);
  const T::Tensor Scales("Scales", {keys}, T::f32), Weights("Weights", {queries, heads}, T::f32);
  const T::Tensor Starts("Starts", {queries}, T::i32), Ends("Ends", {queries}, T::i32);
  const T::Tensor Logits("Logits", {queries, keys}, T::f32);
  const auto rows = T::ceildiv(queries, tile_queries), columns = T::ceildiv(keys, tile_keys);
  const auto Low = T::alloc_global({rows}, T::i32, "Low"), High = T::alloc_global({rows}, T::i32, "High");

  // The keys that any query of a tile sees.
  for (auto row : T::Kernel(rows, {.threads = 32})) {
    const auto bounds = T::alloc_fragment({tile_queries}, T::i32, "bounds"), bound = T::alloc_fragment({1}, T::i32);
    T::copy(Starts(row * tile_queries), bounds);
    T::reduce_min(bounds, bound);
    T::copy(bound, Low(row));
    T::copy(Ends(row * tile_queries), bounds);
    T::reduce_max(bounds, bound);
    T::copy(bound, High(row));
  }

  const T::KernelOptions options{.threads = threads, .order = T::BlockOrder::linear, .early_start = true};
  for (auto [column, row] : persistent ? T::Persistent(columns, rows, options) : T::Kernel(columns, rows, options)) {
    const auto first_query = row * tile_queries, first_key = column * tile_keys;
    const auto q = T::alloc_shared({tile_queries, head_size}, T::e4m3, "q");
    const auto k = T::alloc_shared({tile_keys, head_size}, T::e4m3, "k");
    const auto weights = T::alloc_shared({tile_queries, heads}, T::f32, "weights");
    const auto scales = T::alloc_shared({tile_keys}, T::f32, "scales");
    const auto scores = T::alloc_fragment({tile_queries, tile_keys}, T::f32, "scores");
    const auto sums = T::alloc_fragment({tile_queries, tile_keys}, T::f32, "sums");
    const auto start = T::alloc_fragment({tile_queries}, T::i32, "start");
    const auto end = T::alloc_fragment({tile_queries}, T::i32, "end");
    const auto is_seen = first_key < High(row) && first_key + tile_keys > Low(row);

    T::copy(K(first_key, 0), k);
    T::copy(Weights(first_query, 0), weights);
    T::copy(Scales(first_key), scales);
    T::copy(Starts(first_query), start);
    T::copy(Ends(first_query), end);
    T::clear(sums);
    for (auto head : T::Pipelined(T::select(is_seen, heads, 0), {.num_stages = stages})) {
      T::copy(Q(T::slice(first_query, tile_queries), head, T::all), q);
      T::gemm(q, k, scores, {.transpose_b = true, .clear_accum = true, .fast_sums = true});
      for (auto [i, j] : T::Parallel(tile_queries, tile_keys)) sums(i, j) += weights(i, head) * T::max(scores(i, j), 0);
    }
    for (auto [i, j] : T::Parallel(tile_queries, tile_keys)) {
      const auto is_visible = first_key + j >= start(i) && first_key + j < end(i);
      sums(i, j) = T::select(is_visible, sums(i, j) * scales(j), -T::infinity(T::f32));
    }
    T::copy(sums, Logits(first_query, first_key));
  }
}

}  // namespace lightning_indexer
