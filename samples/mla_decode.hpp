// The kernel of lesson 17: decoding with multi-head latent attention (MLA) over a paged KV cache.
#pragma once
#include <numbers>
#include <tilejit/lang.hpp>

namespace mla_decode {

namespace T = tilejit::lang;

/// All heads share one row of the cache for each token. That row is the key, and its start is the value.
constexpr int key_size = 576, value_size = 512;
constexpr int page_size = 64, tile_heads = 64;

inline void kernel(int heads, float scale) {
  const auto batch = T::dynamic("batch");
  const T::Tensor Q("Q", {batch, heads, key_size}, T::bf16);
  const T::Tensor Cache("Cache", {T::dynamic("pages"), page_size, key_size}, T::bf16);
  const T::Tensor BlockTable("BlockTable", {batch, T::dynamic("pages_each")}, T::i32, {.outside = -1});
  const T::Tensor Lengths("Lengths", {batch}, T::i32), Out("Out", {batch, heads, value_size}, T::bf16);
  const float to_base_2 = scale * std::numbers::log2e_v<float>;

  // The blocks of one sequence are neighbours, so that its pages come from memory once.
  const T::KernelOptions options{.threads = 256, .order = T::BlockOrder::linear};
  for (auto [tile, sequence] : T::Kernel(T::ceildiv(heads, tile_heads), batch, options)) {
    const auto q = T::alloc_shared({tile_heads, key_size}, T::bf16, "q");
    const auto kv = T::alloc_shared({page_size, key_size}, T::bf16, "kv");
    const auto x = T::alloc_fragment({tile_heads, page_size}, T::f32, "x");
    const auto weights = T::alloc_shared({tile_heads, page_size}, T::bf16, "weights");
    const auto mix = T::alloc_fragment({tile_heads, value_size}, T::f32, "mix");
    const auto peak = T::alloc_fragment({tile_heads}, T::f32, "peak"),
               sum = T::alloc_fragment({tile_heads}, T::f32, "sum");
    const auto decay = T::alloc_fragment({tile_heads}, T::f32, "decay"),
               top = T::alloc_fragment({tile_heads}, T::f32, "top");
    const auto length = Lengths(sequence);

    T::copy(Q(sequence, tile * tile_heads, 0), q);
    T::fill(peak, -T::infinity(T::f32));
    T::clear(sum);
    T::clear(mix);
    for (auto page : T::Pipelined(T::ceildiv(length, page_size), {.num_stages = 2})) {
      // The rest of the last page may hold anything, and a weight of 0 wouldn't hide a NaN.
      const auto left = length - page * page_size;
      T::copy(Cache(BlockTable(sequence, page), T::slice(0, page_size, {.valid = left}), T::all), kv);
      T::gemm(q, kv, x, {.transpose_b = true, .clear_accum = true});
      T::If(left < page_size, [&] {
        for (auto [i, j] : T::Parallel(tile_heads, page_size))
          x(i, j) = T::select(j < left, x(i, j), -T::infinity(T::f32));
      });

      // The peak moves only once a weight would pass 2^8, so `mix` is seldom rescaled.
      T::copy(peak, decay);
      T::reduce_max(x, top);
      for (auto i : T::Parallel(tile_heads)) {
        peak(i) = T::max(peak(i), T::select(top(i) > peak(i) + 8 / to_base_2, top(i), -T::infinity(T::f32)));
        decay(i) = T::exp2((decay(i) - peak(i)) * to_base_2);
        sum(i) *= decay(i);
      }
      for (auto [i, j] : T::Parallel(tile_heads, page_size))
        x(i, j) = T::exp2(x(i, j) * to_base_2 - peak(i) * to_base_2);
      T::reduce_sum(x, sum, {.clear = false});
      T::copy(x, weights);
      for (auto [i, j] : T::Parallel(tile_heads, value_size))
        T::If(decay(i) != 1, [&, i = i, j = j] { mix(i, j) *= decay(i); });
      T::gemm(weights, kv(T::all, T::slice(0, value_size)), mix);
    }
    for (auto i : T::Parallel(tile_heads)) decay(i) = T::select(sum(i) == 0, 0, 1 / sum(i));
    for (auto [i, j] : T::Parallel(tile_heads, value_size)) mix(i, j) *= decay(i);
    T::copy(mix, Out(sequence, tile * tile_heads, 0));
  }
}

}  // namespace mla_decode
