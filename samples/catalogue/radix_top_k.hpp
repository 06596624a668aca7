// Radix select: the columns of each row's k largest scores, as DeepSeek's sparse attention picks 2,048 keys for a
// query.
//
//   Scores [rows, columns] f32, Starts and Ends [rows] i32  ->  Chosen [rows, k] i32, in no particular order
//
// Only the columns from a row's start to its end take part; if they are fewer than k, the rest of Chosen is -1. Among
// equal scores any may be chosen.
//
// Scores become unsigned keys of the same order. Each pass makes a histogram of the range of keys that holds the k-th
// largest, and narrows that range to one bin. Nothing is kept but the range, so no distribution of scores overflows a
// buffer. Passes after the first find the row in L1 or L2.
#pragma once
#include <algorithm>
#include <stdexcept>
#include <tilejit/lang.hpp>

namespace radix_top_k {

namespace T = tilejit::lang;

inline T::Expr key_of(const T::Expr& score) {
  const auto bits = T::reinterpret(T::i32, score);
  return T::cast(T::u32, bits) ^ (T::cast(T::u32, bits >> 31) | 0x80000000U);
}

inline void kernel(int k, int digit_bits, int chunk, int threads) {
  if (digit_bits < 1 || digit_bits > 14) throw std::invalid_argument("radix_top_k: digit_bits must be from 1 to 14");
  const auto rows = T::dynamic("rows");
  const T::Tensor Scores("Scores", {rows, T::dynamic("columns")}, T::f32);
  const T::Tensor Starts("Starts", {rows}, T::i32), Ends("Ends", {rows}, T::i32), Chosen("Chosen", {rows, k}, T::i32);
  const int bins = 1 << digit_bits;

  for (auto row : T::Kernel(rows, {.threads = threads})) {
    const auto scores = T::alloc_fragment({chunk}, T::f32, "scores");
    const auto counts = T::alloc_shared({bins}, T::u32, "counts");
    const auto own = T::alloc_fragment({bins}, T::i32, "own"), from_top = T::alloc_fragment({bins}, T::i32, "from_top");
    const auto found = T::alloc_shared({3}, T::i32, "found"), next_place = T::alloc_shared({2}, T::u32, "next_place");
    const auto start = T::max(Starts(row), 0), end = T::max(T::min(Ends(row), T::dynamic("columns")), start);
    // The range is from `low` to `low + span`, and `above` keys are beyond it.
    auto low = T::alloc_var(T::u32, 0, "low"), span = T::alloc_var(T::u32, 0xFFFFFFFFU, "span");
    auto above = T::alloc_var(T::i32, 0, "above");
    auto is_settled = T::alloc_var(T::boolean, end - start <= k, "is_settled");

    const auto for_each_key = [&](const auto& visit) {
      for (auto step : T::Serial(start / chunk, T::ceildiv(end, chunk))) {
        const auto first = step * chunk;
        T::copy(Scores(row, first), scores);
        T::If(first >= start && first + chunk <= end, [&] {
          for (auto j : T::Parallel(chunk)) visit(key_of(scores(j)), first + j);
        }).Else([&] {
          for (auto j : T::Parallel(chunk))
            T::If(first + j >= start && first + j < end, [&] { visit(key_of(scores(j)), first + j); });
        });
      }
    };
    const auto narrow = [&](int shift) {
      T::clear(counts);
      for_each_key([&](const T::Expr& key, const T::Expr&) {
        T::If(key - low <= span, [&] { T::atomic_add(counts(((key - low) >> shift) % bins), 1); });
      });
      T::copy(counts, own);
      T::cumsum(own, from_top, {.reverse = true});
      for (auto bin : T::Parallel(bins)) {
        const auto reached = above + from_top(bin);
        T::If(reached >= k && reached - own(bin) < k, [&] {  // in just one bin
          found(0) = bin;
          found(1) = reached - own(bin);
          found(2) = reached;
        });
      }
      low += T::cast(T::u32, found(0)) << shift;
      span = (1U << shift) - 1;
      above = found(1);
      is_settled = found(2) == k;
    };
    for (int bits = 32; bits > 0; bits -= digit_bits)
      T::If(!is_settled, [&] { narrow(std::max(bits - digit_bits, 0)); });

    for (auto side : T::Parallel(2)) next_place(side) = side * above;
    for_each_key([&](const T::Expr& key, const T::Expr& column) {
      // Ties that come too late get a place past the end of the row, which isn't written.
      const auto side = T::select(key - low > span, 0, 1);
      T::If(key >= low, [&] { Chosen(row, T::atomic_add(next_place(side), 1)) = column; });
    });
    for (auto place : T::Parallel(k)) T::If(place >= end - start, [&] { Chosen(row, place) = -1; });
  }
}

}  // namespace radix_top_k
