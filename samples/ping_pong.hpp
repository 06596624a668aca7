// FlashAttention-3's schedule, by hand. One role loads, and two others take 64 queries each. They take turns at the
// tensor cores, so that one's softmax runs during the other's GEMMs (ping-pong). Within a role, P@V runs one iteration
// late, during the next softmax.
//
//   tensor cores:  first: Q@K(1) P@V(0)   second: Q@K(1) P@V(0)   first: Q@K(2) P@V(1)   ...
//   first:                                softmax(1)
//   second:        softmax(0)                                     softmax(1)
#pragma once
#include <cmath>
#include <functional>
#include <numbers>
#include <tilejit/tilejit.hpp>

namespace ping_pong {

namespace T = tilejit::lang;

constexpr int rows = 64;   // queries of a role
constexpr int keys = 128;  // keys in an iteration

/// What the roles have in common.
struct Common {
  int length, dim, slots;
  T::Expr batch, head, first_query;
  int steps = T::ceildiv(length, keys);

  T::Tile q = T::alloc_shared({2 * rows, dim}, T::bf16, "q");
  T::Tile k = T::alloc_shared({keys, dim}, T::bf16, "k");
  T::Tile v = T::alloc_shared({keys, dim}, T::bf16, "v");
  // A channel with one slot and no tiles makes its writer and its reader take turns, the writer first.
  T::Channel turn{"turn"};
  T::Channel q_channel{"Q", {q}};
  T::Channel k_channel{"K", {k}, {.slots = slots}};
  T::Channel v_channel{"V", {v}, {.slots = slots}};
};

inline void loading_role(const Common& common, const T::Tensor& Q, const T::Tensor& K, const T::Tensor& V) {
  // The copy is a TMA load, so the commit doesn't wait for it.
  const auto load = [&](const T::Channel& channel, const T::Tensor& from, const T::Expr& row, const T::Tile& to) {
    T::acquire(channel);
    T::copy(from(common.batch, common.head, row, 0), to);
    T::commit(channel);
  };
  // In the order in which they are needed.
  load(common.k_channel, K, 0, common.k);
  load(common.q_channel, Q, common.first_query, common.q);
  for (auto n : T::Serial(1, common.steps)) {
    load(common.k_channel, K, n * keys, common.k);
    load(common.v_channel, V, (n - 1) * keys, common.v);
  }
  load(common.v_channel, V, (common.steps - 1) * keys, common.v);
}

inline void attending_role(const Common& common, int half, const T::Tensor& O) {
  const int dim = common.dim;
  const float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(dim));
  auto x = T::alloc_fragment({rows, keys}, T::f32, "x"), weights = T::alloc_fragment({rows, keys}, T::bf16, "weights");
  auto mix = T::alloc_fragment({rows, dim}, T::f32, "mix"), sum = T::alloc_fragment({rows}, T::f32, "sum");
  auto peak = T::alloc_fragment({rows}, T::f32, "peak"), decay = T::alloc_fragment({rows}, T::f32, "decay");

  // A gemm only starts the tensor cores. It is waited for where its result is used, or its slot released.
  const auto in_turn = [&](const std::function<void()>& gemms) {
    half == 0 ? T::acquire(common.turn) : T::wait(common.turn);
    gemms();
    half == 0 ? T::commit(common.turn) : T::release(common.turn);
  };
  const auto score = [&] {
    T::gemm(common.q(T::slice(half * rows, rows), T::all), common.k, x, {.transpose_b = true, .clear_accum = true});
  };
  const auto softmax = [&](const T::Expr& n) {
    if (const int last_keys = common.length % keys; last_keys != 0) {
      T::If(n == common.steps - 1, [&] {
        for (auto [i, j] : T::Parallel(rows, keys)) x(i, j) = T::select(j < last_keys, x(i, j), -T::infinity(T::f32));
      });
    }
    T::copy(peak, decay);
    T::reduce_max(x, peak, {.clear = false});
    for (auto i : T::Parallel(rows)) {
      decay(i) = T::exp2((decay(i) - peak(i)) * scale);
      sum(i) *= decay(i);
    }
    for (auto [i, j] : T::Parallel(rows, keys)) x(i, j) = T::exp2(x(i, j) * scale - peak(i) * scale);
    T::reduce_sum(x, sum, {.clear = false});
  };

  T::fill(peak, -T::infinity(T::f32));
  T::clear(sum);
  T::clear(mix);
  T::wait(common.q_channel);
  T::wait(common.k_channel);
  in_turn(score);
  T::release(common.k_channel);
  softmax(0);
  T::copy(x, weights);

  for (auto n : T::Serial(1, common.steps)) {
    T::wait(common.k_channel);
    in_turn([&] {
      score();
      T::wait(common.v_channel);
      T::gemm(weights, common.v, mix);
    });
    T::release(common.k_channel);  // waits for Q@K, and leaves P@V running
    softmax(n);
    T::release(common.v_channel);
    T::copy(x, weights);
    for (auto [i, j] : T::Parallel(rows, dim)) mix(i, j) *= decay(i);
  }
  T::release(common.q_channel);  // the loader may go on to the block's next tile

  T::wait(common.v_channel);
  T::gemm(weights, common.v, mix);
  T::release(common.v_channel);
  for (auto [i, j] : T::Parallel(rows, dim)) mix(i, j) *= 1 / sum(i);
  T::copy(mix, O(common.batch, common.head, common.first_query + half * rows, 0));
}

/// Takes Q, K, V and O [batch, heads, length, dim] in bf16. K and V have `slots` slots each.
inline void kernel(int batch, int heads, int length, int dim, int slots) {
  const T::Extents shape{batch, heads, length, dim};
  const T::Tensor Q("Q", shape, T::bf16), K("K", shape, T::bf16), V("V", shape, T::bf16), O("O", shape, T::bf16);
  for (auto [tile, head, b] : T::Persistent(T::ceildiv(length, 2 * rows), heads, batch)) {
    const Common common{length, dim, slots, b, head, tile * 2 * rows};
    T::Role("first", {.threads = 128}, [&] { attending_role(common, 0, O); });
    T::Role("second", {.threads = 128}, [&] { attending_role(common, 1, O); });
    T::Role("loader", {.threads = 32}, [&] { loading_role(common, Q, K, V); });  // its registers go to the others
  }
}

}  // namespace ping_pong
