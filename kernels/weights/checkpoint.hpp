#pragma once
#include "batched.hpp"
#include "weights/host/parameters.hpp"

namespace tilejit::kernels {

/// Declares a checkpoint's tensors, and reads them alike whatever their format. Integers come as unsigned, with the
/// middle of their range for 0.
class Checkpoint {
 public:
  Checkpoint(const PackWeightsParameters& parameters, const Batched::Batch& experts);

  /// The u32 of its bits.
  T::Expr code(const T::Expr& expert, const T::Expr& n, const T::Expr& k) const;
  T::Expr zero(const T::Expr& expert, const T::Expr& n, const T::Expr& group) const;
  /// In its own dtype; for MXFP4 the byte.
  T::Expr scale(const T::Expr& expert, const T::Expr& n, const T::Expr& group) const;
  /// What multiplies, in f32.
  T::Expr tensor_scale(const T::Expr& expert, const T::Expr& n) const;
  T::Expr group_of(const T::Expr& expert, const T::Expr& k) const { return g_idx_.value()(expert, k); }

  int groups() const { return groups_; }

 private:
  Batched declare_codes() const;
  std::optional<Batched> declare_scales(DType dtype) const;
  Batched declare(std::string_view name, const FieldLayout& layout, int columns) const;
  T::Expr read(const Batched& tensor, const FieldLayout& layout, const T::Expr& expert, const T::Expr& n,
               const T::Expr& column, int offset = 0) const;

  const Quantization quantization_;
  const FormatFacts& facts_ = facts_of(quantization_.format);
  const Batched::Batch experts_;
  const int n_, k_;
  const int groups_ = quantization_.group_size == whole_row ? 1 : T::ceildiv(k_, quantization_.group_size);
  const Batched codes_;
  const std::optional<Batched> scales_, zeros_, g_idx_, tensor_scale_;
};

}  // namespace tilejit::kernels
