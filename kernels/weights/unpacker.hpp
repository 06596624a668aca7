// From packed weights to the tensor cores' registers.
#pragma once
#include "batched.hpp"
#include "weights/host/packed_form.hpp"

namespace tilejit::kernels {

/// Declares the sections as arguments, in order.
struct PackedWeight {
  PackedWeight(const PackedForm& form, const std::string& name, const Batched::Batch& batch, T::TensorOptions options);

  const Batched codes;
  const std::optional<Batched> scales, zeros, row_scales, order;
};

/// One step's tile of one or more weights. Each gives `rows` outputs, which the warps take in bands of 16.
struct WeightStep {
  int rows, depth, warps;
  DType dtype;
  T::Expr matrix, first_row;
  T::Expr number;  ///< Along K.
  bool read_once;
  int slices = 1;  ///< Equal parts of the depth, which are stacked for a batched `gemm`. Only for one weight.
};

/// Stands in a pipelined loop. Gives a fragment of [rows of each weight or slice in turn, depth of a slice], without
/// the row scales.
T::Tile unpack_weights(const PackedForm& form, const std::vector<const PackedWeight*>& weights, const WeightStep& step);

}  // namespace tilejit::kernels
