// The last step of Mamba-2's chunked scan. With `a` the running sum of dt * A within a chunk, token i of a head gets
//
//   out[i] = exp(a[i]) * C[i] @ state^T  +  sum over j <= i of CB[i, j] * exp(a[i] - a[j]) * dt[j] * x[j]  +  D * x[i]
//
// The heads of a group share C and CB, which outweigh a head's own data. So a block keeps those of one chunk, and
// streams heads past them.
//
//   CB     [batch, chunks, groups, chunk, chunk]        X, Out [batch, length, heads, head_size]
//   C      [batch, length, groups, state_size]          Dt, A  [batch, heads, chunks, chunk]
//   States [batch, chunks, heads, head_size, state_size], before each chunk     D [heads]; all are f16
#pragma once
#include <numbers>
#include <stdexcept>
#include <tilejit/lang.hpp>
#include <vector>

namespace mamba_chunk_scan {

namespace T = tilejit::lang;

/// A block takes `block_heads` heads, and works through a chunk's CB in tiles of `rows` x `columns`.
inline void kernel(int heads, int groups, int head_size, int state_size, int chunk, int block_heads, int rows,
                   int columns, int stages, int threads) {
  if (heads % (groups * block_heads) != 0 || chunk % rows != 0 || rows % columns != 0)
    throw std::invalid_argument("block_heads must divide a group's heads, rows the chunk, and columns the rows.");
  const auto batch = T::dynamic("batch"), length = T::dynamic("length"), chunks = T::dynamic("chunks");
  const T::Tensor CB("CB", {batch, chunks, groups, chunk, chunk}, T::f16);
  const T::Tensor X("X", {batch, length, heads, head_size}, T::f16);
  const T::Tensor Dt("Dt", {batch, heads, chunks, chunk}, T::f16), A("A", {batch, heads, chunks, chunk}, T::f16);
  const T::Tensor C("C", {batch, length, groups, state_size}, T::f16);
  const T::Tensor States("States", {batch, chunks, heads, head_size, state_size}, T::f16), D("D", {heads}, T::f16);
  const T::Tensor Out("Out", {batch, length, heads, head_size}, T::f16);
  constexpr float log2e = std::numbers::log2e_v<float>;

  for (auto [part, n, b] : T::Kernel(heads / block_heads, chunks, batch, {.threads = threads})) {
    const auto group = part * block_heads / (heads / groups);
    std::vector<T::Tile> c, cb;  // for each band of rows; CB only up to the diagonal
    for (int top = 0; top < chunk; top += rows) {
      c.push_back(T::alloc_fragment({rows, state_size}, T::f16, "c"));
      cb.push_back(T::alloc_shared({rows, top + rows}, T::f16, "cb"));
      T::copy(C(b, T::slice(n * chunk + top, rows), group, T::all), c.back());
      T::copy(CB(b, n, group, top, 0), cb.back());
    }
    const auto x = T::alloc_shared({chunk, head_size}, T::f16, "x");
    const auto state = T::alloc_shared({head_size, state_size}, T::f16, "state");
    const auto dt = T::alloc_shared({chunk}, T::f16, "dt"), a = T::alloc_shared({chunk}, T::f16, "a");
    const auto result = T::alloc_shared({chunk, head_size}, T::f16, "result");
    const auto out = T::alloc_fragment({rows, head_size}, T::f32, "out");
    const auto level = T::alloc_fragment({rows}, T::f32, "level");

    for (auto head : T::Pipelined(part * block_heads, (part + 1) * block_heads, {.num_stages = stages})) {
      T::copy(X(b, T::slice(n * chunk, chunk), head, T::all), x);
      T::copy(States(b, n, head, 0, 0), state);
      T::copy(Dt(b, head, n, 0), dt);
      T::copy(A(b, head, n, 0), a);
      const auto skip = D(head);
      for (int top = 0; top < chunk; top += rows) {
        T::gemm(c[top / rows], state, out, {.transpose_b = true, .clear_accum = true});
        for (auto i : T::Parallel(rows)) level(i) = a(top + i) * log2e;
        for (auto [i, j] : T::Parallel(rows, head_size))
          out(i, j) = out(i, j) * T::exp2(level(i)) + skip * x(top + i, j);
        for (int left = 0; left < top + rows; left += columns) {
          const auto weights = T::alloc_fragment({rows, columns}, T::f16, "weights");
          T::copy(cb[top / rows](T::all, T::slice(left, columns)), weights);
          for (auto [i, j] : T::Parallel(rows, columns)) {
            const auto weight = weights(i, j) * dt(left + j) * T::exp2(T::fma(a(left + j), -log2e, level(i)));
            weights(i, j) = left < top ? weight : T::select(left + j <= top + i, weight, 0);
          }
          T::gemm(weights, x(T::slice(left, columns), T::all), out);
        }
        T::copy(out, result(top, 0));
      }
      T::copy(result, Out(b, T::slice(n * chunk, chunk), head, T::all));
    }
  }
}

}  // namespace mamba_chunk_scan
