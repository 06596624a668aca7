#pragma once
#include "batched.hpp"
#include "moe/host/parameters.hpp"

namespace tilejit::kernels {

/// Declares the arguments [residual] and out.
class Combining {
 public:
  Combining(const CombineParameters& parameters, const T::Expr& tokens);

  /// Traces the kernel. `x` has `height` rows.
  void trace(const T::Buffer& x, const T::Expr& height, const T::Buffer& places, const T::Buffer& weights) const;

 private:
  const CombineParameters parameters_;
  const T::Expr tokens_;
  const std::optional<T::Tensor> residual_;
  const T::Tensor out_;
};

}  // namespace tilejit::kernels
