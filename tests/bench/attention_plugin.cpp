// The kernels that the attention suites bring along, as a user would: a plain loop, and operations with rules.
#include <tilejit/tilejit.h>

#include <cmath>
#include <tilejit/kernels/attention.hpp>
#include <tilejit/kernels/paged_decode.hpp>

#include "kernels/example_rules.hpp"

namespace T = tilejit::lang;

namespace {

void plain_attention(int B, int H, int S, int D, bool causal) {
  const T::Extents shape{B, H, S, D};
  const T::Tensor Q("Q", shape, T::bf16), K("K", shape, T::bf16), V("V", shape, T::bf16), O("O", shape, T::bf16);
  const int side = 128, count = T::ceildiv(S, side);
  const float to_base_2 = 1.44269504F / std::sqrt(static_cast<float>(D));

  for (auto [block, h, b] : T::Kernel(count, H, B, {.threads = 256})) {
    const auto queries = T::alloc_shared({side, D}, T::bf16), keys = T::alloc_shared({side, D}, T::bf16);
    const auto values = T::alloc_shared({side, D}, T::bf16);
    const auto logits = T::alloc_fragment({side, side}, T::f32), rounded = T::alloc_fragment({side, side}, T::bf16);
    const auto result = T::alloc_fragment({side, D}, T::f32);
    const auto peak = T::alloc_fragment({side}, T::f32), sum = T::alloc_fragment({side}, T::f32);
    const auto factor = T::alloc_fragment({side}, T::f32);

    const auto row = count - 1 - block;
    const auto iterations = causal ? row + 1 : T::Expr(count);
    T::copy(Q(b, h, row * side, 0), queries);
    T::clear(result);
    T::clear(sum);
    T::fill(peak, -T::infinity(T::f32));

    for (auto iteration : T::Pipelined(iterations, {.num_stages = 2})) {
      T::copy(K(b, h, iteration * side, 0), keys);
      T::copy(V(b, h, iteration * side, 0), values);
      T::gemm(queries, keys, logits, {.transpose_b = true, .clear_accum = true});
      if (causal || S % side != 0) {
        T::If(iteration == iterations - 1, [&] {
          for (auto [i, j] : T::Parallel(side, side)) {
            const auto last_key = causal ? row * side + i : T::Expr(S - 1);
            logits(i, j) = T::select(iteration * side + j <= last_key, logits(i, j), -T::infinity(T::f32));
          }
        });
      }
      T::copy(peak, factor);
      T::reduce_max(logits, peak, {.dim = 1, .clear = false});
      for (auto i : T::Parallel(side)) {
        factor(i) = T::exp2((factor(i) - peak(i)) * to_base_2);
        sum(i) *= factor(i);
      }
      for (auto [i, j] : T::Parallel(side, side))
        logits(i, j) = T::exp2(logits(i, j) * to_base_2 - peak(i) * to_base_2);
      T::reduce_sum(logits, sum, {.dim = 1, .clear = false});
      T::copy(logits, rounded);
      for (auto [i, j] : T::Parallel(side, D)) result(i, j) *= factor(i);
      T::gemm(rounded, values, result);
    }
    for (auto [i, j] : T::Parallel(side, D)) result(i, j) *= 1 / sum(i);
    T::copy(result, O(b, h, row * side, 0));
  }
}

}  // namespace

void tilejit_register_kernels() {
  using namespace tilejit;
  static const Jit plain("plain_attention", plain_attention, {"B", "H", "S", "D", "causal"});
  register_kernel(plain);
  static const kernels::Attention operations[] = {{},
                                                  {"soft_cap_attention", test::soft_cap},
                                                  {"alibi_attention", test::alibi},
                                                  {"documents_attention", test::documents}};
  static const kernels::PagedDecode decodes[] = {
      {}, {"soft_cap_decode", test::soft_cap}, {"alibi_decode", test::alibi}};
}
