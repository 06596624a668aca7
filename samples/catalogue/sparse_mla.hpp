// Sparse multi-head latent attention (MLA): each query attends to the rows of the KV cache that its indices name.
//
// All heads share those rows. A row is the key, and its start is the value. So a block takes 64 heads of one query as
// the rows of its GEMMs, and runs an online softmax over gathered tiles. An index outside the cache names no key.
//
//   Q  [queries, heads, 576] bf16     Indices [queries, chosen] i32     Out       [queries, heads, 512] bf16
//   KV [keys, 576] bf16                                                 LogSumExp [queries, heads] f32
#pragma once
#include <tilejit/blocks/online_softmax.hpp>
#include <tilejit/lang.hpp>

namespace sparse_mla {

namespace T = tilejit::lang;

constexpr int key_size = 576, value_size = 512, tile_heads = 64;

struct Tensors {
  int heads, chosen;
  T::Expr queries = T::dynamic("queries"), keys = T::dynamic("keys");
  T::Tensor Q{"Q", {queries, heads, key_size}, T::bf16}, KV{"KV", {keys, key_size}, T::bf16};
  T::Tensor Indices{"Indices", {queries, chosen}, T::i32, {.outside = -1}};
  T::Tensor Out{"Out", {queries, heads, value_size}, T::bf16}, LogSumExp{"LogSumExp", {queries, heads}, T::f32};
};

/// `rows` is unsigned, so one comparison finds negative indices too.
inline void mask(const T::Tile& scores, const T::Tile& rows, const T::Expr& keys) {
  for (auto [i, j] : T::Parallel(tile_heads, rows.shape()[0]))
    scores(i, j) = T::select(rows(j) < keys, scores(i, j), -T::infinity(T::f32));
}

inline void kernel(int heads, int chosen, float scale, int tile_keys, int stages) {
  const Tensors t{heads, chosen};
  const T::KernelOptions options{.threads = 256, .order = T::BlockOrder::linear};
  for (auto [tile, query] : T::Kernel(T::ceildiv(heads, tile_heads), t.queries, options)) {
    const auto first_head = tile * tile_heads;
    const auto q = T::alloc_shared({tile_heads, key_size}, T::bf16, "q");
    const auto kv = T::alloc_shared({tile_keys, key_size}, T::bf16, "kv");
    const auto rows = T::alloc_fragment({tile_keys}, T::u32, "rows");
    const auto scores = T::alloc_fragment({tile_heads, tile_keys}, T::f32, "scores");
    const auto weights = T::alloc_shared({tile_heads, tile_keys}, T::bf16, "weights");
    const auto mix = T::alloc_fragment({tile_heads, value_size}, T::f32, "mix");
    const tilejit::blocks::OnlineSoftmax softmax(tile_heads, scale);

    T::copy(t.Q(query, first_head, 0), q);
    T::clear(mix);
    for (auto step : T::Pipelined(T::ceildiv(chosen, tile_keys), {.num_stages = stages})) {
      const auto indices = t.Indices(query, T::slice(step * tile_keys, tile_keys));
      T::copy(t.KV(T::gather(indices), T::all), kv);
      T::copy(indices, rows);
      T::gemm(q, kv, scores, {.transpose_b = true, .clear_accum = true});
      mask(scores, rows, t.keys);
      softmax.update(scores);
      T::copy(scores, weights);
      softmax.rescale(mix);
      T::gemm(weights, kv(T::all, T::slice(0, value_size)), mix);
    }
    for (auto i : T::Parallel(tile_heads)) t.LogSumExp(query, first_head + i) = softmax.log_sum_exp(i);
    softmax.normalize(mix);
    T::copy(mix, t.Out(query, first_head, 0));
  }
}

}  // namespace sparse_mla
