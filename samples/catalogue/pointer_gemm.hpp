// A grouped GEMM whose matrices are separate allocations, such as experts or LoRA adapters that come and go.
//
//   Table [groups, 4] i64: for each group, the addresses of A, B and C, and its number of rows
//   A [rows, K], B [K, N]  ->  C [rows, N] = A @ B, all dense, in f16 and aligned to 16 bytes
//
// The host needs to know only `most_rows`, a bound on any group's rows: blocks past the end of a group leave at once.
#pragma once
#include <stdexcept>
#include <tilejit/lang.hpp>

namespace pointer_gemm {

namespace T = tilejit::lang;

inline void kernel(int N, int K, int tile_m, int tile_n, int tile_k, int stages, int threads) {
  if (N % 8 != 0 || K % 8 != 0) throw std::invalid_argument("pointer_gemm: N and K must be multiples of 8");
  const auto groups = T::dynamic("groups");
  const T::Tensor Table("Table", {groups, 4}, T::i64);
  const T::Scalar most_rows("most_rows", T::i32);

  const T::KernelOptions options{.threads = threads, .order = T::BlockOrder::linear};
  for (auto [row, column, group] : T::Kernel(T::ceildiv(most_rows, tile_m), T::ceildiv(N, tile_n), groups, options)) {
    const auto rows = T::cast(T::i32, Table(group, 3));
    T::If(row * tile_m >= rows, [] { T::Return(); });
    const auto A = T::tensor_at(Table(group, 0), {rows, K}, T::f16, {.alignment = 16});
    const auto B = T::tensor_at(Table(group, 1), {K, N}, T::f16, {.alignment = 16});
    const auto C = T::tensor_at(Table(group, 2), {rows, N}, T::f16, {.alignment = 16});

    const auto a = T::alloc_shared({tile_m, tile_k}, T::f16, "a"), b = T::alloc_shared({tile_k, tile_n}, T::f16, "b");
    const auto sums = T::alloc_fragment({tile_m, tile_n}, T::f32, "sums");
    T::clear(sums);
    for (auto k : T::Pipelined(T::ceildiv(K, tile_k), {.num_stages = stages})) {
      T::copy(A(row * tile_m, k * tile_k), a);
      T::copy(B(k * tile_k, column * tile_n), b);
      T::gemm(a, b, sums);
    }
    const auto c = T::alloc_shared({tile_m, tile_n}, T::f16, "c");  // for whole rows in each store
    T::copy(sums, c);
    T::copy(c, C(row * tile_m, column * tile_n));
  }
}

}  // namespace pointer_gemm
