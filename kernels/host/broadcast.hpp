#pragma once
#include <initializer_list>
#include <tilejit/tensor_view.hpp>

namespace tilejit::kernels {

/// Repeats those of the view's first dimensions that have one element, up to `extents`. A scalar counts as a vector.
inline TensorView broadcast(const TensorView& view, std::initializer_list<std::int64_t> extents) {
  Dims shape = view.shape().size() > 0 ? view.shape() : Dims{1};
  Dims strides = view.shape().size() > 0 ? view.strides() : Dims{1};
  for (int dim = 0; dim < shape.size() && dim < std::ssize(extents); ++dim) {
    if (shape[dim] != 1 || extents.begin()[dim] == 1) continue;
    shape[dim] = extents.begin()[dim];
    strides[dim] = 0;
  }
  return view.part(0, view.dtype(), shape, strides);
}

}  // namespace tilejit::kernels
