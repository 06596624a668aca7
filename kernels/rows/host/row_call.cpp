#include "rows/host/row_call.hpp"

#include <algorithm>
#include <numeric>

namespace tilejit::kernels {
namespace {

/// The most neighbours that one access can take from every row of this view.
int vector_of(const TensorView& view) {
  const std::size_t last = view.shape().size() - 1;
  if (view.shape().size() < 2 || view.strides()[last] != 1) return 1;
  std::int64_t pitch = 0;
  bool is_lone = true;
  for (std::size_t dim = 0; dim < last; ++dim) {
    if (view.shape()[dim] <= 1) continue;
    pitch = std::gcd(pitch, view.strides()[dim]);
    is_lone = false;
  }
  // A lone row counts as dense, so that it finds the code that was warmed for its length.
  if (is_lone) pitch = view.shape()[last];
  const auto start = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(view.data()) % 16);
  return dense_vector(view.dtype(), std::gcd(start / size_of(view.dtype()), pitch));
}

bool is_dense_and_aligned(const TensorView& view) {
  return view.shape().size() == 2 && (view.shape()[0] < 2 || view.strides()[0] == view.shape()[1]) &&
         view.strides()[1] == 1 && reinterpret_cast<std::uintptr_t>(view.data()) % 16 == 0;
}

}  // namespace

int vector_for(const RowProblem& problem, const TensorView& x, const TensorView& result) {
  const int vector = std::min(vector_of(x), vector_of(result));
  const bool is_usual = !problem.widens_odd_rows() || (is_dense_and_aligned(x) && is_dense_and_aligned(result));
  return is_usual && vector == dense_vector(problem.dtype, problem.length) ? 0 : vector;
}

RowViews::RowViews(std::string_view operation, const TensorView& x) {
  require(x.shape().size() > 0, operation, "the rank of x", 0, "1 or more: [rows..., N]");
  if (x.shape().size() != 2) rows_.emplace(operation, x);
}

}  // namespace tilejit::kernels
