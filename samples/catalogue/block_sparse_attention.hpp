// Flash attention in which each block of queries sees only the blocks of keys that a mask picks. One kernel turns each
// row of the mask into a list, so that the other's loop has no branch and prefetches across the gaps.
//
//   Q, Out [batch, heads, length, head_size]      K, V [batch, key_heads, length, head_size]
//   Mask [batch, heads, blocks, blocks], boolean, where blocks = ceil(length / block)
//
// A query that sees no key gets zeros.
#pragma once
#include <cmath>
#include <stdexcept>
#include <tilejit/blocks.hpp>

namespace block_sparse_attention {

namespace T = tilejit::lang;

/// With `q_in_registers`, Q @ K^T reads less shared memory.
inline void kernel(int heads, int key_heads, int length, int head_size, T::DType dtype, bool causal, int block,
                   int stages, bool q_in_registers, bool persistent) {
  if (block != 64 && block != 128) throw std::invalid_argument("block must be 64 or 128");
  if (key_heads < 1 || heads % key_heads != 0) throw std::invalid_argument("key_heads must divide heads");
  const int blocks = T::ceildiv(length, block);
  const auto batch = T::dynamic("batch");
  const T::Extents q_shape{batch, heads, length, head_size}, k_shape{batch, key_heads, length, head_size};
  const T::Tensor Q("Q", q_shape, dtype), K("K", k_shape, dtype), V("V", k_shape, dtype);
  const T::Tensor Mask("Mask", {batch, heads, blocks, blocks}, T::boolean), Out("Out", q_shape, dtype);
  const auto Lists = T::alloc_global({batch, heads, blocks, blocks}, T::i32, "Lists");
  const auto Counts = T::alloc_global({batch, heads, blocks}, T::i32, "Counts");

  constexpr int rows = 4;
  for (auto [tile, head, b] : T::Kernel(T::ceildiv(blocks, rows), heads, batch, {.early_start = true})) {
    const auto picked = T::alloc_fragment({rows, blocks}, T::i32, "picked");
    const auto rank = T::alloc_fragment({rows, blocks}, T::i32, "rank");
    const auto counts = T::alloc_fragment({rows}, T::i32, "counts");
    for (auto [i, j] : T::Parallel(rows, blocks)) {
      picked(i, j) = Mask(b, head, tile * rows + i, j) && (!causal || j <= tile * rows + i);
    }
    T::cumsum(picked, rank);
    for (auto [i, j] : T::Parallel(rows, blocks)) {
      // A write before a list's start is dropped.
      Lists(b, head, tile * rows + i, picked(i, j) * rank(i, j) - 1) = j;
    }
    T::reduce_sum(picked, counts);
    T::copy(counts, Counts(b, head, tile * rows));
  }

  // A head's blocks are neighbours, so that its keys stay in L2. Under a causal mask the longest lists start first.
  const T::KernelOptions options{.threads = 2 * block, .order = T::BlockOrder::linear, .early_start = true};
  const auto grid =
      persistent ? T::Persistent(blocks, heads, batch, options) : T::Kernel(blocks, heads, batch, options);
  for (auto [item, head, b] : grid) {
    const auto q_shared = T::alloc_shared({block, head_size}, dtype, "q_shared");
    const auto q = q_in_registers ? T::alloc_fragment({block, head_size}, dtype, "q") : q_shared;
    const auto k = T::alloc_shared({block, head_size}, dtype, "k"), v = T::alloc_shared({block, head_size}, dtype, "v");
    const auto scores = T::alloc_fragment({block, block}, T::f32, "scores");
    const auto weights = T::alloc_fragment({block, block}, dtype, "weights");
    const auto out = T::alloc_fragment({block, head_size}, T::f32, "out");
    const tilejit::blocks::OnlineSoftmax softmax(block, 1 / std::sqrt(static_cast<float>(head_size)));
    const auto row = T::max(blocks - 1 - item, 0), key_head = head / (heads / key_heads);
    const auto count = Counts(b, head, row), last_block = Lists(b, head, row, count - 1);

    T::copy(Q(b, head, row * block, 0), q_shared);
    if (q_in_registers) T::copy(q_shared, q);
    T::clear(out);
    // Last keys first, so that only the first iteration has any to hide.
    for (auto step : T::Pipelined(count, {.num_stages = stages})) {
      const auto first_key = Lists(b, head, row, count - 1 - step) * block;
      T::copy(K(b, key_head, first_key, 0), k);
      T::copy(V(b, key_head, first_key, 0), v);
      T::gemm(q, k, scores, {.transpose_b = true, .clear_accum = true, .policy = T::WarpPolicy::rows});
      T::If(step == 0, [&] {
        for (auto [i, j] : T::Parallel(block, block)) {
          const auto end = causal ? T::min(row * block + i + 1, length) : T::Expr(length);
          scores(i, j) = T::select(j < end - last_block * block, scores(i, j), -T::infinity(T::f32));
        }
      });
      softmax.update(scores);
      T::copy(scores, weights);
      softmax.rescale(out);
      T::gemm(weights, v, out, {.policy = T::WarpPolicy::rows});
    }
    softmax.normalize(out);
    T::copy(out, Out(b, head, row * block, 0));
  }
}

}  // namespace block_sparse_attention
