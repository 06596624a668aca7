// The kernels of lesson 16: the backward pass of flash attention, in the order of the textbook.
#pragma once
#include <cmath>
#include <numbers>
#include <tilejit/lang.hpp>

namespace attention_backward {

namespace T = tilejit::lang;

constexpr int tile_keys = 128, tile_queries = 64;

/// `LogSumExp` is what the forward pass left: the natural logarithm of each row's sum of exp(score).
inline void kernel(int D, bool causal) {
  const auto heads = T::dynamic("heads"), n = T::dynamic("n");
  const T::Extents shape{heads, n, D};
  const T::Tensor Q("Q", shape, T::bf16), K("K", shape, T::bf16), V("V", shape, T::bf16), Out("Out", shape, T::bf16);
  const T::Tensor LogSumExp("LogSumExp", {heads, n}, T::f32), dOut("dOut", shape, T::bf16);
  const T::Tensor dQ("dQ", shape, T::bf16), dK("dK", shape, T::bf16), dV("dV", shape, T::bf16);
  const float scale = 1 / std::sqrt(static_cast<float>(D)), log2e = std::numbers::log2e_v<float>;

  // Whole tiles, so that TMA can load them whatever n is.
  const auto query_tiles = T::ceildiv(n, tile_queries);
  const auto Shift = T::alloc_global({heads, query_tiles * tile_queries}, T::f32, "Shift");
  const auto Delta = T::alloc_global({heads, query_tiles * tile_queries}, T::f32, "Delta");
  const auto dQSum = T::alloc_global(shape, T::f32, "dQSum");

  for (auto [tile, head] : T::Kernel(query_tiles, heads, {.threads = 256})) {
    const auto first = tile * tile_queries;
    const auto products = T::alloc_fragment({tile_queries, D}, T::f32, "products");
    const auto delta = T::alloc_fragment({tile_queries}, T::f32, "delta");
    for (auto [i, j] : T::Parallel(tile_queries, D)) {
      products(i, j) = Out(head, first + i, j) * dOut(head, first + i, j);
      dQSum(head, first + i, j) = 0;
    }
    T::reduce_sum(products, delta);
    T::copy(delta, Delta(head, first));
    for (auto i : T::Parallel(tile_queries)) Shift(head, first + i) = LogSumExp(head, first + i) * log2e;
  }

  // A block owns a tile of keys. It works on the transposed scores, which leaves P and dS in registers as left
  // operands.
  for (auto [tile, head] : T::Kernel(T::ceildiv(n, tile_keys), heads, {.threads = 256, .early_start = true})) {
    const auto first_key = tile * tile_keys;
    const auto k = T::alloc_shared({tile_keys, D}, T::bf16, "k"), v = T::alloc_shared({tile_keys, D}, T::bf16, "v");
    const auto q = T::alloc_shared({tile_queries, D}, T::bf16, "q");
    const auto d_out = T::alloc_shared({tile_queries, D}, T::bf16, "d_out");
    const auto shift = T::alloc_shared({tile_queries}, T::f32, "shift");
    const auto delta = T::alloc_shared({tile_queries}, T::f32, "delta");
    const auto p = T::alloc_fragment({tile_keys, tile_queries}, T::f32, "p");
    const auto dp = T::alloc_fragment({tile_keys, tile_queries}, T::f32, "dp");
    const auto weights = T::alloc_fragment({tile_keys, tile_queries}, T::bf16, "weights");
    const auto ds = T::alloc_fragment({tile_keys, tile_queries}, T::bf16, "ds");
    const auto ds_shared = T::alloc_shared({tile_keys, tile_queries}, T::bf16, "ds_shared");
    const auto dk = T::alloc_fragment({tile_keys, D}, T::f32, "dk"),
               dv = T::alloc_fragment({tile_keys, D}, T::f32, "dv");
    const auto dq = T::alloc_fragment({tile_queries, D}, T::f32, "dq");

    T::copy(K(head, first_key, 0), k);
    T::copy(V(head, first_key, 0), v);
    T::clear(dk);
    T::clear(dv);
    for (auto step : T::Pipelined(causal ? first_key / tile_queries : T::Expr(0), query_tiles, {.num_stages = 2})) {
      const auto first_query = step * tile_queries;
      T::copy(Q(head, first_query, 0), q);
      T::copy(dOut(head, first_query, 0), d_out);
      T::copy(Shift(head, first_query), shift);
      T::copy(Delta(head, first_query), delta);

      T::gemm(k, q, p, {.transpose_b = true, .clear_accum = true});
      // Keys past the end read as zeros, and their scores of 0 could be far above a row's real ones.
      T::If(n - first_key < tile_keys || (causal && first_query - first_key < tile_keys), [&] {
        for (auto [i, j] : T::Parallel(tile_keys, tile_queries)) {
          const auto is_visible = i < n - first_key && (!causal || i - j <= first_query - first_key);
          p(i, j) = T::select(is_visible, p(i, j), -T::infinity(T::f32));
        }
      });
      for (auto [i, j] : T::Parallel(tile_keys, tile_queries)) p(i, j) = T::exp2(p(i, j) * (scale * log2e) - shift(j));
      T::copy(p, weights);
      T::gemm(weights, d_out, dv);

      T::gemm(v, d_out, dp, {.transpose_b = true, .clear_accum = true});
      for (auto [i, j] : T::Parallel(tile_keys, tile_queries)) ds(i, j) = p(i, j) * (dp(i, j) - delta(j));
      T::gemm(ds, q, dk);

      T::copy(ds, ds_shared);
      T::gemm(ds_shared, k, dq, {.transpose_a = true, .clear_accum = true});
      T::atomic_add(dQSum(head, first_query, 0), dq);
    }
    for (auto [i, j] : T::Parallel(tile_keys, D)) dK(head, first_key + i, j) = dk(i, j) * scale;
    T::copy(dv, dV(head, first_key, 0));
  }

  for (auto [tile, head] : T::Kernel(query_tiles, heads, {.threads = 256, .early_start = true})) {
    for (auto [i, j] : T::Parallel(tile_queries, D))
      dQ(head, tile * tile_queries + i, j) = dQSum(head, tile * tile_queries + i, j) * scale;
  }
}

}  // namespace attention_backward
