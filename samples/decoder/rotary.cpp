// The one kernel that the layer needs besides the ready operations. Its library is also a plugin, for `tilejit warm`.
#include "rotary.hpp"

#include <tilejit/tilejit.h>

#include <cmath>
#include <tilejit/lang.hpp>

namespace decoder {
namespace {

namespace T = tilejit::lang;

void trace_rotate_and_append(int heads, int key_heads, int head_size, int page_size, float base) {
  const auto tokens = T::dynamic("tokens"), batch = T::dynamic("batch");
  const T::Extents cache_shape{T::dynamic("pages"), page_size, key_heads, head_size};
  T::Tensor qkv("qkv", {tokens, heads + 2 * key_heads, head_size}, T::bf16);
  T::Tensor sequences("sequences", {tokens}, T::i32), positions("positions", {tokens}, T::i32);
  // Outside the table lies no page. By default a read there would give 0, which is another sequence's.
  T::Tensor block_table("block_table", {batch, T::dynamic("table width")}, T::i32, {.outside = -1});
  T::Tensor k("k", cache_shape, T::bf16), v("v", cache_shape, T::bf16), lengths("lengths", {batch}, T::i32);
  const int half = head_size / 2;

  for (auto token : T::Kernel(tokens)) {
    // Read on the GPU. As Scalars, they would be frozen into a captured graph.
    const auto sequence = sequences(token), position = positions(token);

    // Elements i and i + half of a head are a point, which turns by position / base^(i / half).
    for (auto [head, i] : T::Parallel(heads + key_heads, half)) {
      const auto angle = position * T::exp(i * (-std::log(base) / half));
      const auto x = qkv(token, head, i), y = qkv(token, head, i + half);
      qkv(token, head, i) = x * T::cos(angle) - y * T::sin(angle);
      qkv(token, head, i + half) = x * T::sin(angle) + y * T::cos(angle);
    }

    // Writes outside a tensor are dropped, so a token without a page changes nothing in the cache.
    const auto page = block_table(sequence, T::floordiv(position, page_size));
    const auto slot = T::floormod(position, page_size);
    T::copy(qkv(token, T::slice(heads, key_heads), T::all), k(page, slot, T::all, T::all));
    T::copy(qkv(token, T::slice(heads + key_heads, key_heads), T::all), v(page, slot, T::all, T::all));
    T::If(page >= 0, [&] { T::atomic_max(lengths(sequence), position + 1); });
  }
}

}  // namespace

const tilejit::Jit& rotate_and_append() {
  static const tilejit::Jit jit("rotate_and_append", trace_rotate_and_append,
                                {"heads", "key_heads", "head_size", "page_size", "base"});
  return jit;
}

}  // namespace decoder

void tilejit_register_kernels() { tilejit::register_kernel(decoder::rotate_and_append()); }
