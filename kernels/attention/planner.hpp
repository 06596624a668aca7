#pragma once
#include "attention/plan.hpp"

namespace tilejit::kernels {

/// The sequences of a call on a paged cache.
struct PagedBatch {
  T::Expr length(const T::Expr& sequence) const { return T::clamp(lengths(sequence), 0, shape.capacity); }

  BatchShape<T::Expr> shape;
  T::Tensor lengths;
  std::optional<T::Tensor> query_starts;
};

inline constexpr int planner_threads = 256;

/// Fills the plan's tracks, inside a kernel of one block.
void make_plan(const Plan& plan, const PagedBatch& batch, const Visibility& visibility);

}  // namespace tilejit::kernels
