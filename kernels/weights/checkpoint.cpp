#include "weights/checkpoint.hpp"

namespace tilejit::kernels {
namespace {

using Packing = FieldLayout::Packing;

/// A column of scales has one, or one for each output.
T::Expr scale_rows() { return T::dynamic("scale_rows"); }

T::Expr in_column(const Batched& column, const T::Expr& expert, const T::Expr& n) {
  return column(expert, T::select(scale_rows() == 1, 0, n), 0);
}

}  // namespace

Checkpoint::Checkpoint(const PackWeightsParameters& parameters, const Batched::Batch& experts)
    : quantization_(completed(PackWeights::name, parameters.quantization)),
      experts_(experts),
      n_(parameters.n),
      k_(parameters.k),
      codes_(declare_codes()),
      scales_(declare_scales(parameters.quantization.scale_dtype)),
      zeros_(quantization_.symmetric ? std::nullopt : std::optional(declare("zeros", facts_.zeros.value(), groups_))),
      g_idx_(quantization_.act_order
                 ? std::optional(Batched("g_idx", experts, {k_}, T::i32, {.exclusive = true, .outside = -1}))
                 : std::nullopt),
      tensor_scale_(facts_.tensor_scale == TensorScale::none
                        ? std::nullopt
                        : std::optional(Batched("tensor_scale", experts, {scale_rows(), 1}, T::f32))) {}

Batched Checkpoint::declare_codes() const {
  if (facts_.is_gguf) return {"codes", experts_, {n_, groups_ * gguf_block_bytes(facts_)}, T::u8};
  if (quantization_.format == WeightFormat::mxfp4)
    return {"codes", experts_, {n_, groups_, facts_.group_size / 2}, T::u8};
  return declare("codes", facts_.codes, k_);
}

std::optional<Batched> Checkpoint::declare_scales(DType dtype) const {
  if (facts_.is_gguf) return std::nullopt;
  if (facts_.kind == CodeKind::e2m1)
    return declare("scales", {quantization_.format == WeightFormat::mxfp4 ? T::e8m0 : T::e4m3}, groups_);
  if (quantization_.group_size == whole_row && !facts_.codes.k_first)
    return Batched("scales", experts_, {scale_rows(), 1}, dtype);
  if (facts_.kind == CodeKind::e4m3) return Batched("scales", experts_, {T::ceildiv(n_, fp8_block), groups_}, dtype);
  return declare("scales", {dtype, Packing::none, facts_.codes.k_first}, groups_);
}

Batched Checkpoint::declare(std::string_view name, const FieldLayout& layout, int columns) const {
  const int in_word = bits_of(layout.word) / quantization_.bits;
  const int along_k = layout.packing == Packing::along_k ? T::ceildiv(columns, in_word) : columns;
  const int along_n = layout.packing >= Packing::along_n ? T::ceildiv(n_, in_word) : n_;
  return {name, experts_, {layout.k_first ? along_k : along_n, layout.k_first ? along_n : along_k}, layout.word};
}

T::Expr Checkpoint::read(const Batched& tensor, const FieldLayout& layout, const T::Expr& expert, const T::Expr& n,
                         const T::Expr& column, int offset) const {
  const int bits = quantization_.bits, in_word = bits_of(layout.word) / bits;
  const auto along_k = layout.packing == Packing::along_k ? T::floordiv(column, in_word) : column;
  const auto along_n = layout.packing >= Packing::along_n ? n / in_word : n;
  const T::Expr word = layout.k_first ? tensor(expert, along_k, along_n) : tensor(expert, along_n, along_k);
  if (layout.packing == Packing::none)
    return T::cast(T::u32, T::reinterpret(T::u8, word)) ^ (layout.word == T::i8 ? 0x80 : 0);
  const auto place = layout.packing == Packing::along_k   ? T::floormod(column, in_word)
                     : layout.packing == Packing::along_n ? n % in_word
                                                          : n % 2 * (in_word / 2) + n % in_word / 2;
  const std::uint32_t mask = (1U << bits) - 1, in_each_field = ~0U / mask;
  return (T::cast(T::u32, word) + offset * in_each_field) >> place * bits & mask;
}

T::Expr Checkpoint::code(const T::Expr& expert, const T::Expr& n, const T::Expr& k) const {
  const int size = facts_.group_size;
  if (facts_.is_gguf) {
    const int bytes = size * facts_.bits / 8;
    const auto byte =
        T::cast(T::u32, codes_(expert, n, k / size * gguf_block_bytes(facts_) + gguf_scale_bytes + k % bytes));
    return facts_.bits == 8 ? byte ^ 0x80 : byte >> k % size / bytes * 4 & 15;
  }
  if (quantization_.format == WeightFormat::mxfp4)
    return T::cast(T::u32, codes_(expert, n, k / size, k % size / 2)) >> k % 2 * 4 & 15;
  return read(codes_, facts_.codes, expert, n, k);
}

T::Expr Checkpoint::zero(const T::Expr& expert, const T::Expr& n, const T::Expr& group) const {
  return read(zeros_.value(), facts_.zeros.value(), expert, n, group, facts_.stored_zero_offset);
}

T::Expr Checkpoint::scale(const T::Expr& expert, const T::Expr& n, const T::Expr& group) const {
  if (!scales_) {
    const auto first = group * gguf_block_bytes(facts_);
    return T::reinterpret(T::f16, T::cast(T::u16, codes_(expert, n, first) | codes_(expert, n, first + 1) << 8));
  }
  if (facts_.codes.k_first) return (*scales_)(expert, group, n);
  if (quantization_.group_size == whole_row) return in_column(*scales_, expert, n);
  if (facts_.kind == CodeKind::e4m3) return T::cast(T::f32, (*scales_)(expert, n / fp8_block, group));
  const T::Expr stored = (*scales_)(expert, n, group);
  return quantization_.format == WeightFormat::mxfp4 ? T::reinterpret(T::u8, stored) : stored;
}

T::Expr Checkpoint::tensor_scale(const T::Expr& expert, const T::Expr& n) const {
  const T::Expr stored = in_column(tensor_scale_.value(), expert, n);
  return facts_.tensor_scale == TensorScale::divides ? 1 / stored : stored;
}

}  // namespace tilejit::kernels
