// Causal linear attention: out[t] = scale * q[t] @ S[t], where the state S[t] sums k[s]^T v[s] over s <= t.
//
// A block walks one head in chunks of tokens, with some columns of the state in its registers. Earlier chunks reach a
// query through the state, and its own chunk through masked scores.
//
//   Q, K [batch, length, heads, key_size] f16     Out   [batch, length, heads, value_size] f32
//   V    [batch, length, heads, value_size] f16   State [batch, heads, key_size, value_size] f32, after the last token
#pragma once
#include <tilejit/lang.hpp>

namespace linear_attention {

namespace T = tilejit::lang;

inline void kernel(int heads, int key_size, int value_size, float scale, int chunk, int columns, int stages,
                   int threads) {
  const auto batch = T::dynamic("batch"), length = T::dynamic("length");
  const T::Extents keys{batch, length, heads, key_size}, values{batch, length, heads, value_size};
  const T::Tensor Q("Q", keys, T::f16), K("K", keys, T::f16), V("V", values, T::f16), Out("Out", values, T::f32);
  const T::Tensor State("State", {batch, heads, key_size, value_size}, T::f32);

  // The blocks of one head are neighbours, so that its queries and keys come from memory once.
  const T::KernelOptions options{.threads = threads, .order = T::BlockOrder::linear};
  for (auto [part, head, b] : T::Persistent(T::ceildiv(value_size, columns), heads, batch, options)) {
    const auto q = T::alloc_shared({chunk, key_size}, T::f16, "q"), k = T::alloc_shared({chunk, key_size}, T::f16, "k");
    const auto v = T::alloc_shared({chunk, columns}, T::f16, "v");
    const auto state = T::alloc_fragment({key_size, columns}, T::f32, "state");
    const auto past = T::alloc_shared({key_size, columns}, T::f16, "past");
    const auto scores = T::alloc_fragment({chunk, chunk}, T::f32, "scores");
    const auto weights = T::alloc_fragment({chunk, chunk}, T::f16, "weights");
    const auto out = T::alloc_fragment({chunk, columns}, T::f32, "out");

    T::clear(state);
    for (auto step : T::Pipelined(T::ceildiv(length, chunk), {.num_stages = stages})) {
      const auto tokens = T::slice(step * chunk, chunk);
      T::copy(Q(b, tokens, head, T::all), q);
      T::copy(K(b, tokens, head, T::all), k);
      T::copy(V(b, tokens, head, T::slice(part * columns, columns)), v);

      T::copy(state, past);
      T::gemm(q, k, scores, {.transpose_b = true, .clear_accum = true});
      T::gemm(k, v, state, {.transpose_a = true});
      T::gemm(q, past, out, {.clear_accum = true});
      for (auto [i, j] : T::Parallel(chunk, chunk)) weights(i, j) = T::select(j <= i, scores(i, j), 0);
      T::gemm(weights, v, out);
      for (auto [i, j] : T::Parallel(chunk, columns)) out(i, j) *= scale;
      T::copy(out, Out(b, tokens, head, T::slice(part * columns, columns)));
    }
    T::copy(state, State(b, head, 0, part * columns));
  }
}

}  // namespace linear_attention
