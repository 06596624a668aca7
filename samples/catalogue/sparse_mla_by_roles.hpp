// sparse_mla.hpp with warp specialization by hand, for sm_90 and later. It takes the same tensors.
//
// One role gathers tiles of keys, one turns them into weights, and one sums the values during the next softmax:
//
//   tensor cores:  Q@K(1)  P@V(0)      Q@K(2)  P@V(1)      ...
//   scores:                softmax(1)          softmax(2)
#pragma once
#include <numbers>

#include "sparse_mla.hpp"

namespace sparse_mla_by_roles {

namespace T = tilejit::lang;
using sparse_mla::key_size, sparse_mla::value_size, sparse_mla::tile_heads, sparse_mla::Tensors;
using tilejit::blocks::OnlineSoftmax;

constexpr int half = value_size / 2, rest_size = key_size - value_size;

/// Shared memory has no room for three tiles of keys. So their columns come in parts, each refilled once it is free.
struct Part {
  const char* name;
  int start, size, tile_keys, slots;
  T::Tile tile = T::alloc_shared({tile_keys, size}, T::bf16, name);
  T::Channel channel{name, {tile}, {.slots = slots}};
};

/// What the roles have in common.
struct Common {
  int tile_keys, steps, front_slots;
  bool in_turns;
  T::Expr query, first_head;

  Part front{"front", 0, half, tile_keys, front_slots}, back{"back", half, half, tile_keys, 2};
  Part rest{"rest", value_size, rest_size, tile_keys, 1};
  T::Tile q = T::alloc_shared({tile_heads, key_size - half}, T::bf16, "q");  // its front is in registers
  T::Tile weights = T::alloc_shared({tile_heads, tile_keys}, T::bf16, "weights");
  T::Tile decay = T::alloc_shared({tile_heads}, T::f32, "decay"), norm = T::alloc_shared({tile_heads}, T::f32, "norm");
  T::Channel q_channel{"Q", {q}}, weights_channel{"P", {weights, decay}, {.slots = 2}}, norm_channel{"norm", {norm}};
  T::Channel turn{"turn"};
};

inline void loading_role(const Common& common, const Tensors& t) {
  const auto gather = [&](const T::Expr& step) {
    const auto rows = t.Indices(common.query, T::slice(step * common.tile_keys, common.tile_keys));
    for (const Part& part : {common.front, common.rest, common.back}) {  // the order in which they become free
      T::acquire(part.channel);
      T::copy(t.KV(T::gather(rows), T::slice(part.start, part.size)), part.tile);
      T::commit(part.channel);
    }
  };
  gather(0);  // needn't wait for the scores of the query before, as q must
  T::acquire(common.q_channel);
  T::copy(t.Q(common.query, common.first_head, half), common.q);
  T::commit(common.q_channel);
  for (auto step : T::Serial(1, common.steps)) gather(step);
}

inline void scoring_role(const Common& common, const Tensors& t, float scale) {
  const int n = common.tile_keys;
  const auto q_front = T::alloc_fragment({tile_heads, half}, T::bf16, "q_front");
  const auto x = T::alloc_fragment({tile_heads, n}, T::f32, "x"), rows = T::alloc_fragment({n}, T::u32, "rows");
  const auto old_top = T::alloc_fragment({tile_heads}, T::f32, "old_top");
  const OnlineSoftmax softmax(tile_heads, scale);
  const auto give_turn = [&] {
    if (!common.in_turns) return;
    T::acquire(common.turn);
    T::commit(common.turn);
  };

  T::copy(t.Q(common.query, common.first_head, 0), q_front);
  T::wait(common.q_channel);
  for (auto step : T::Serial(common.steps)) {
    T::wait(common.front.channel);
    T::wait(common.rest.channel);
    T::gemm(q_front, common.front.tile, x, {.transpose_b = true, .clear_accum = true});
    T::gemm(common.q(T::all, T::slice(half, rest_size)), common.rest.tile, x, {.transpose_b = true});
    T::wait(common.back.channel);
    T::gemm(common.q(T::all, T::slice(0, half)), common.back.tile, x, {.transpose_b = true});
    T::If(step > 0, give_turn);
    T::copy(t.Indices(common.query, step * n), rows);
    for (const Part& part : {common.front, common.rest, common.back}) T::release(part.channel);

    sparse_mla::mask(x, rows, t.keys);
    T::copy(softmax.top, old_top);
    softmax.update(x);
    T::acquire(common.weights_channel);
    T::copy(x, common.weights);
    for (auto i : T::Parallel(tile_heads))
      common.decay(i) = T::exp2((old_top(i) - softmax.top(i)) * (scale * std::numbers::log2e_v<float>));
    T::commit(common.weights_channel);
  }
  give_turn();
  T::release(common.q_channel);

  T::acquire(common.norm_channel);
  for (auto i : T::Parallel(tile_heads)) {
    common.norm(i) = OnlineSoftmax::share_of(softmax.total(i));
    t.LogSumExp(common.query, common.first_head + i) = softmax.log_sum_exp(i);
  }
  T::commit(common.norm_channel);
}

inline void mixing_role(const Common& common, const Tensors& t) {
  const auto front = T::alloc_fragment({tile_heads, half}, T::f32, "mix_front");
  const auto back = T::alloc_fragment({tile_heads, half}, T::f32, "mix_back");
  const auto scale_by = [&](const T::Tile& factors) {
    for (auto [i, j] : T::Parallel(tile_heads, half)) {
      front(i, j) *= factors(i);
      back(i, j) *= factors(i);
    }
  };

  T::clear(front);
  T::clear(back);
  for ([[maybe_unused]] auto step : T::Serial(common.steps)) {
    T::wait(common.weights_channel);
    scale_by(common.decay);
    T::wait(common.back.channel);
    T::wait(common.front.channel);
    if (common.in_turns) {  // lets the next scores go first, or the tensor cores would idle during their softmax
      T::wait(common.turn);
      T::release(common.turn);
    }
    T::gemm(common.weights, common.back.tile, back);
    T::gemm(common.weights, common.front.tile, front);
    T::release(common.back.channel);
    T::release(common.front.channel);
    T::release(common.weights_channel);
  }
  T::wait(common.norm_channel);
  scale_by(common.norm);
  T::release(common.norm_channel);
  T::copy(front, t.Out(common.query, common.first_head, 0));
  T::copy(back, t.Out(common.query, common.first_head, half));
}

inline void kernel(int heads, int chosen, float scale, int tile_keys, int front_slots, bool in_turns) {
  const Tensors t{heads, chosen};
  for (auto [tile, query] : T::Persistent(T::ceildiv(heads, tile_heads), t.queries, {.order = T::BlockOrder::linear})) {
    const Common common{tile_keys, T::ceildiv(chosen, tile_keys), front_slots, in_turns, query, tile * tile_heads};
    T::Role("scores", {.threads = 128}, [&] { scoring_role(common, t, scale); });
    T::Role("mixer", {.threads = 256}, [&] { mixing_role(common, t); });
    T::Role("loader", {.threads = 128}, [&] { loading_role(common, t); });
  }
}

}  // namespace sparse_mla_by_roles
