#include "attention/running_attention.hpp"

namespace tilejit::kernels {
namespace {

T::Tile cleared(const T::Tile& tile) {
  T::clear(tile);
  return tile;
}

/// Two fp8 values take one instruction to widen to f16, and four to bf16. So their weights are f16, and scaled to its
/// top, which keeps those of a long sequence's many faint keys.
constexpr float f16_weight_scale = 0x1p15F;
DType weights_dtype(const Heads& heads) { return heads.is_quantized() ? T::f16 : heads.dtype; }

/// With few rows, widening the keys is most of the work.
bool narrows_queries(const Heads& heads, const TileShape& shape) {
  return heads.is_quantized() && heads.dtype != T::f16 && shape.is_flat();
}

}  // namespace

RunningAttention::RunningAttention(const Heads& heads, const SideInputs& inputs, const TileShape& shape,
                                   const T::Expr& key_head)
    : RunningScores(heads, inputs, shape, key_head),
      key_width(shape.width(heads.size)),
      value_width(shape.width(heads.value_size)),
      q(T::alloc_shared({shape.rows, shape.stored_width(heads.size)},
                        narrows_queries(heads, shape) ? T::f16 : heads.dtype, "q_tile")),
      k(T::alloc_shared({shape.columns, shape.stored_width(heads.size)}, heads.kv_dtype, "k_tile")),
      v(heads.values_in_keys
            ? k
            : T::alloc_shared({shape.columns, shape.stored_width(heads.value_size)}, heads.kv_dtype, "v_tile")),
      out(cleared(T::alloc_fragment({shape.rows, value_width}, T::f32, "out_tile"))),
      weights(shape.splits_rows(heads) ? T::alloc_fragment({shape.rows, shape.columns}, weights_dtype(heads), "weights")
                                       : T::alloc_shared({shape.rows, shape.columns}, weights_dtype(heads), "weights")),
      units_(narrows_queries(heads, shape) ? std::optional(T::alloc_fragment({shape.rows}, T::f32, "q_units"))
                                           : std::nullopt),
      v_scale_(scale_of(inputs.v_scale, key_head)) {}

void RunningAttention::take_queries(const std::function<void(const T::Tile&)>& load) const {
  if (!units_) return load(q);
  const int rows = q.shape()[0], width = q.shape()[1];
  const T::Tile wide = T::alloc_fragment({rows, width}, heads_.dtype, "wide_q"),
                peak = T::alloc_shared({rows}, T::f32, "peak");
  load(wide);
  T::reduce_absmax(wide, peak);
  // A power of two brings each row's peak to f16's top, so all within 2^-30 of it keep every bit.
  constexpr int mantissa_bits = 23, f16_top = 14, bias = 127;
  const auto exponent = [&](const T::Expr& i) {
    return T::max((T::reinterpret(T::i32, peak(i)) >> mantissa_bits & 255) - f16_top, 1);
  };
  for (auto [i, j] : T::Parallel(rows, width))
    q(i, j) = T::cast(T::f32, wide(i, j)) * T::reinterpret(T::f32, (2 * bias - exponent(i)) << mantissa_bits);
  for (auto i : T::Parallel(rows)) (*units_)(i) = T::reinterpret(T::f32, exponent(i) << mantissa_bits);
}

void RunningAttention::find_scores(const Step& step) const {
  const auto used = T::slice(0, key_width);
  T::gemm(q(T::all, used), k(T::all, used), scores, {.transpose_b = true, .clear_accum = true, .policy = policy()});
  if (units_) {
    for (auto [i, j] : T::Parallel(shape_.rows, shape_.columns)) scores(i, j) *= (*units_)(i);
  }
  adjust(step);
}

void RunningAttention::clear_unseen_values(const T::Expr& queries) const {
  const int rows = shape_.rows, columns = shape_.columns;
  const auto sees = T::alloc_fragment({rows, columns}, T::i32, "sees");
  const auto seen = T::alloc_shared({columns}, T::i32, "seen");
  for (auto [i, j] : T::Parallel(rows, columns)) sees(i, j) = i < queries && scores(i, j) != -T::infinity(T::f32);
  T::reduce_max(sees, seen, {.dim = 0});
  for (auto [j, column] : T::Parallel(columns, value_width)) v(j, column) = T::select(seen(j) != 0, v(j, column), 0);
}

void RunningAttention::add_values() const {
  softmax.update(scores);
  if (heads_.is_quantized()) {
    for (auto [i, j] : T::Parallel(shape_.rows, shape_.columns)) scores(i, j) *= f16_weight_scale;
  }
  T::copy(scores, weights);
  softmax.rescale(out);
  T::gemm(weights, v(T::all, T::slice(0, value_width)), out, {.policy = policy()});
}

void RunningAttention::finish() const {
  softmax.normalize(out);
  if (!inputs_.v_scale) return;
  for (auto [i, j] : T::Parallel(shape_.rows, value_width)) out(i, j) = out(i, j) * (1 / f16_weight_scale) * v_scale_;
}

}  // namespace tilejit::kernels
