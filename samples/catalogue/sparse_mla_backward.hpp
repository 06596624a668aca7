// The backward pass of sparse_mla.hpp. With P recomputed from LogSumExp, and delta the row sums of Out * dOut:
//
//   dS = scale * P * (dOut V^T - delta)       dQ = dS K       dK = dS^T Q       dV = P^T dOut
//
// A block takes 64 heads of one query, and keeps their dQ in registers. Keys and values are one row of the cache, so dK
// and dV are summed before they are scattered. Other queries choose the same rows, so that takes atomics in f32.
//
//   Q, dQ   [queries, heads, 576] bf16     Out, dOut [queries, heads, 512] bf16     Indices [queries, chosen] i32
//   KV, dKV [keys, 576] bf16               LogSumExp [queries, heads] f32
#pragma once
#include <numbers>
#include <stdexcept>
#include <tilejit/lang.hpp>

namespace sparse_mla_backward {

namespace T = tilejit::lang;

constexpr int key_size = 576, value_size = 512, rest_size = key_size - value_size, tile_heads = 64;

/// dQ leaves few registers, so a tile's dKV is made `columns` at a time.
inline void kernel(int heads, int chosen, float scale, int tile_keys, int columns, int stages) {
  if (value_size % columns != 0) throw std::invalid_argument("columns must divide 512.");
  const auto queries = T::dynamic("queries"), keys = T::dynamic("keys");
  const T::Extents inputs{queries, heads, key_size}, outputs{queries, heads, value_size}, cache{keys, key_size};
  const T::Tensor Q("Q", inputs, T::bf16), KV("KV", cache, T::bf16);
  const T::Tensor Indices("Indices", {queries, chosen}, T::i32, {.outside = -1});
  const T::Tensor Out("Out", outputs, T::bf16), LogSumExp("LogSumExp", {queries, heads}, T::f32);
  const T::Tensor dOut("dOut", outputs, T::bf16), dQ("dQ", inputs, T::bf16), dKV("dKV", cache, T::bf16);
  const auto Sums = T::alloc_global(cache, T::f32, "Sums");
  constexpr float log2e = std::numbers::log2e_v<float>;

  for (auto tile : T::Kernel(T::ceildiv(keys, 16))) T::clear(Sums(T::slice(tile * 16, 16), T::all));

  for (auto [tile, query] : T::Kernel(T::ceildiv(heads, tile_heads), queries, {.threads = 256})) {
    const auto first = tile * tile_heads;
    const auto q = T::alloc_shared({tile_heads, key_size}, T::bf16, "q");
    const auto d_out = T::alloc_shared({tile_heads, value_size}, T::bf16, "d_out");
    const auto kv = T::alloc_shared({tile_keys, key_size}, T::bf16, "kv");
    const auto rows = T::alloc_fragment({tile_keys}, T::i32, "rows");
    const auto p = T::alloc_fragment({tile_heads, tile_keys}, T::f32, "p");
    const auto dp = T::alloc_fragment({tile_heads, tile_keys}, T::f32, "dp");
    const auto weights = T::alloc_shared({tile_heads, tile_keys}, T::bf16, "weights");
    const auto ds = T::alloc_shared({tile_heads, tile_keys}, T::bf16, "ds");
    const auto shift = T::alloc_fragment({tile_heads}, T::f32, "shift");
    const auto delta = T::alloc_shared({tile_heads}, T::f32, "delta");
    const auto products = T::alloc_fragment({tile_heads, value_size}, T::f32, "products");
    const auto dq = T::alloc_fragment({tile_heads, value_size}, T::f32, "dq");
    const auto dq_rest = T::alloc_fragment({tile_heads, rest_size}, T::f32, "dq_rest");
    const auto value = T::slice(0, value_size), rest = T::slice(value_size, rest_size);

    T::copy(Q(query, first, 0), q);
    T::copy(dOut(query, first, 0), d_out);
    for (auto i : T::Parallel(tile_heads)) shift(i) = LogSumExp(query, first + i) * log2e;
    for (auto [i, j] : T::Parallel(tile_heads, value_size)) products(i, j) = Out(query, first + i, j) * d_out(i, j);
    T::reduce_sum(products, delta);
    T::clear(dq);
    T::clear(dq_rest);
    for (auto step : T::Pipelined(T::ceildiv(chosen, tile_keys), {.num_stages = stages})) {
      const auto indices = Indices(query, T::slice(step * tile_keys, tile_keys));
      T::copy(KV(T::gather(indices), T::all), kv);
      T::copy(indices, rows);
      T::gemm(q, kv, p, {.transpose_b = true, .clear_accum = true});
      T::gemm(d_out, kv(T::all, value), dp, {.transpose_b = true, .clear_accum = true});
      // A row outside the cache reads as zeros and isn't added to. So its weight needs no mask, if only it is finite.
      for (auto [i, j] : T::Parallel(tile_heads, tile_keys))
        p(i, j) = T::exp2(T::min(T::fma(p(i, j), scale * log2e, -shift(i)), 0));
      T::copy(p, weights);
      for (auto [i, j] : T::Parallel(tile_heads, tile_keys)) dp(i, j) = p(i, j) * (dp(i, j) - delta(i)) * scale;
      T::copy(dp, ds);
      T::gemm(ds, kv(T::all, value), dq);
      T::gemm(ds, kv(T::all, rest), dq_rest);

      for (int left = 0; left < key_size; left += columns) {
        const int width = left < value_size ? columns : rest_size;
        const auto dkv = T::alloc_fragment({tile_keys, width}, T::f32, "dkv");
        T::gemm(ds, q(T::all, T::slice(left, width)), dkv, {.transpose_a = true, .clear_accum = true});
        if (left < value_size) T::gemm(weights, d_out(T::all, T::slice(left, width)), dkv, {.transpose_a = true});
        for (auto [i, j] : T::Parallel(tile_keys, width)) T::atomic_add(Sums(rows(i), left + j), dkv(i, j));
      }
    }
    T::copy(dq, dQ(query, first, 0));
    T::copy(dq_rest, dQ(query, first, value_size));
  }

  for (auto tile : T::Kernel(T::ceildiv(keys, 16))) T::copy(Sums(T::slice(tile * 16, 16), T::all), dKV(tile * 16, 0));
}

}  // namespace sparse_mla_backward
