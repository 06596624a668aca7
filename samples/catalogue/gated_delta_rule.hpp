// The forward pass of the gated delta rule. For each token, a head's state S decays, is corrected, and is read:
//
//   S *= exp(gate);   S += beta * k^T (v - k @ S);   out = scale * q @ S
//
// The corrections U of a chunk's tokens depend on each other through a triangular system. With g the running sum of
// the gates, decay[i, j] = exp(g[i] - g[j]), and S the state before the chunk:
//
//   A = beta * K K^T * decay, below the diagonal        U = (I + A)^-1 beta (V - exp(g) K S)
//   P = scale * Q K^T * decay, up to the diagonal       out = scale * exp(g) Q S + P U
//                                                       S' = exp(g[last]) S + (exp(g[last] - g) K)^T U
//
// The formula for U is the WY representation, left in its factors so that neither W nor the states go through memory.
//
//   Q, K   [batch, length, heads, key_size] bf16; keys have a norm of at most 1
//   V, Out [batch, length, heads, value_size] bf16
//   Gates, Beta [batch, length, heads] f32; gates are at most 0     Initial, Final [batch, heads, key_size, value_size]
//   f32
#pragma once
#include <numbers>
#include <tilejit/lang.hpp>

namespace gated_delta_rule {

namespace T = tilejit::lang;

constexpr int chunk = 64;

/// Replaces a strictly lower triangular `x` by (I + x)^-1. Each round joins the inverses of neighbouring diagonal
/// blocks, at two GEMMs for all of them. Unlike a power series, it has no terms that grow and then cancel.
inline void invert(const T::Tile& x) {
  const auto lower = T::alloc_shared({chunk, chunk}, T::f16, "lower");
  const auto blocks = T::alloc_shared({chunk, chunk}, T::f16, "blocks");
  const auto product = T::alloc_fragment({chunk, chunk}, T::f32, "product");
  const auto corners = T::alloc_fragment({chunk, chunk}, T::f16, "corners");
  T::copy(x, lower);
  for (auto [i, j] : T::Parallel(chunk, chunk)) x(i, j) = T::select(i == j, 1, T::select(i / 2 == j / 2, -x(i, j), 0));
  for (int size = 2; size < chunk; size *= 2) {
    T::copy(x, blocks);
    T::gemm(blocks, lower, product, {.clear_accum = true});
    for (auto [i, j] : T::Parallel(chunk, chunk))
      corners(i, j) = T::select(i / size == (j / size | 1) && (j & size) == 0, -product(i, j), 0);
    T::gemm(corners, blocks, x);
  }
}

/// In the second kernel, a block holds `columns` columns of the state.
inline void kernel(int heads, int key_size, int value_size, float scale, int columns, int stages, int threads) {
  const auto batch = T::dynamic("batch"), length = T::dynamic("length"), chunks = T::ceildiv(length, chunk);
  const T::Extents keys{batch, length, heads, key_size}, values{batch, length, heads, value_size};
  const T::Extents tokens{batch, length, heads}, states{batch, heads, key_size, value_size};
  const T::Tensor Q("Q", keys, T::bf16), K("K", keys, T::bf16), V("V", values, T::bf16);
  const T::Tensor Gates("Gates", tokens, T::f32), Beta("Beta", tokens, T::f32), Initial("Initial", states, T::f32);
  const T::Tensor Out("Out", values, T::bf16), Final("Final", states, T::f32);
  const auto Solve = T::alloc_global({batch, heads, chunks, chunk, chunk}, T::bf16, "Solve");
  const auto P = T::alloc_global({batch, heads, chunks, chunk, chunk}, T::bf16, "P");
  const auto FromStart = T::alloc_global({batch, heads, chunks, chunk}, T::f32, "FromStart");
  const auto ToEnd = T::alloc_global({batch, heads, chunks, chunk}, T::f32, "ToEnd");

  // All that doesn't depend on the state, for all chunks at once.
  for (auto [head, n, b] : T::Kernel(heads, chunks, batch, {.order = T::BlockOrder::linear})) {
    const auto q = T::alloc_shared({chunk, key_size}, T::bf16, "q");
    const auto k = T::alloc_shared({chunk, key_size}, T::bf16, "k");
    const auto g = T::alloc_shared({chunk}, T::f32, "g"), beta = T::alloc_shared({chunk}, T::f32, "beta");
    const auto a = T::alloc_fragment({chunk, chunk}, T::f32, "a"), p = T::alloc_fragment({chunk, chunk}, T::f32, "p");
    const auto rows = T::slice(n * chunk, chunk);
    T::copy(Q(b, rows, head, T::all), q);
    T::copy(K(b, rows, head, T::all), k);
    for (auto i : T::Parallel(chunk)) {
      g(i) = Gates(b, n * chunk + i, head) * std::numbers::log2e_v<float>;
      beta(i) = Beta(b, n * chunk + i, head);
    }
    T::cumsum(g, g);
    T::gemm(k, k, a, {.transpose_b = true, .clear_accum = true});
    T::gemm(q, k, p, {.transpose_b = true, .clear_accum = true});
    for (auto i : T::Parallel(chunk)) {
      FromStart(b, head, n, i) = T::exp2(g(i));
      ToEnd(b, head, n, i) = T::exp2(g(chunk - 1) - g(i));
    }
    for (auto [i, j] : T::Parallel(chunk, chunk)) {
      const auto decay = T::exp2(g(i) - g(j));
      a(i, j) = T::select(j < i, a(i, j) * decay * beta(i), 0);
      p(i, j) = T::select(j <= i, p(i, j) * decay * scale, 0);
    }
    T::copy(p, P(b, head, n, 0, 0));
    invert(a);
    for (auto [i, j] : T::Parallel(chunk, chunk)) a(i, j) *= beta(j);
    T::copy(a, Solve(b, head, n, 0, 0));
  }

  // The recurrence, transposed: each result is then the next GEMM's left operand, and stays in registers.
  const T::KernelOptions options{.threads = threads, .order = T::BlockOrder::linear, .early_start = true};
  for (auto [part, head, b] : T::Kernel(T::ceildiv(value_size, columns), heads, batch, options)) {
    const auto q = T::alloc_shared({chunk, key_size}, T::bf16, "q");
    const auto k = T::alloc_shared({chunk, key_size}, T::bf16, "k");
    const auto v = T::alloc_shared({chunk, columns}, T::bf16, "v");
    const auto solve = T::alloc_shared({chunk, chunk}, T::bf16, "solve");
    const auto p = T::alloc_shared({chunk, chunk}, T::bf16, "p");
    const auto from_start = T::alloc_shared({chunk}, T::f32, "from_start");
    const auto to_end = T::alloc_shared({chunk}, T::f32, "to_end");
    const auto state = T::alloc_fragment({columns, key_size}, T::f32, "state");
    const auto past = T::alloc_fragment({columns, key_size}, T::bf16, "past");
    const auto fragment = [&](T::DType dtype, const char* name) {
      return T::alloc_fragment({columns, chunk}, dtype, name);
    };
    const auto recalled = fragment(T::f32, "recalled"), u = fragment(T::f32, "u"), out = fragment(T::f32, "out");
    const auto error = fragment(T::bf16, "error"), kept = fragment(T::bf16, "kept"), fresh = fragment(T::bf16, "fresh");
    const auto first = part * columns;

    for (auto [i, j] : T::Parallel(columns, key_size)) state(i, j) = Initial(b, head, j, first + i);
    for (auto n : T::Pipelined(chunks, {.num_stages = stages})) {
      const auto rows = T::slice(n * chunk, chunk);
      T::copy(K(b, rows, head, T::all), k);
      T::copy(Q(b, rows, head, T::all), q);
      T::copy(V(b, rows, head, T::slice(first, columns)), v);
      T::copy(Solve(b, head, n, 0, 0), solve);
      T::copy(P(b, head, n, 0, 0), p);
      T::copy(FromStart(b, head, n, 0), from_start);
      T::copy(ToEnd(b, head, n, 0), to_end);

      T::copy(state, past);
      for (auto [i, j] : T::Parallel(columns, key_size)) state(i, j) *= from_start(chunk - 1);
      T::gemm(past, k, recalled, {.transpose_b = true, .clear_accum = true});
      T::gemm(past, q, out, {.transpose_b = true, .clear_accum = true});
      for (auto [i, j] : T::Parallel(columns, chunk)) error(i, j) = T::fma(recalled(i, j), -from_start(j), v(j, i));
      T::gemm(error, solve, u, {.transpose_b = true, .clear_accum = true});
      for (auto [i, j] : T::Parallel(columns, chunk)) out(i, j) *= from_start(j) * scale;
      T::copy(u, fresh);
      T::gemm(fresh, p, out, {.transpose_b = true});
      for (auto [i, j] : T::Parallel(columns, chunk)) kept(i, j) = u(i, j) * to_end(j);
      T::gemm(kept, k, state);
      T::copy(T::transpose(out), Out(b, rows, head, T::slice(first, columns)));
    }
    for (auto [i, j] : T::Parallel(columns, key_size)) Final(b, head, j, first + i) = state(i, j);
  }
}

}  // namespace gated_delta_rule
