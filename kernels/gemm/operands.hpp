// The tensors of a product, and a tile's place in them.
#pragma once
#include <optional>
#include <vector>

#include "gemm/host/problem.hpp"

namespace tilejit::kernels {

namespace T = lang;

/// A tensor that has a leading dimension for the batch or the group only in some products.
class Batched {
 public:
  /// Most are exclusive, since other blocks are still reading them when a tile is stored.
  Batched(std::string_view name, const std::optional<T::Expr>& batch, const T::Expr& size, DType dtype)
      : tensor_(name, batch ? T::Extents{*batch, size} : T::Extents{size}, dtype, {.exclusive = true}), leads_(batch) {}
  Batched(std::string_view name, const std::optional<T::Expr>& batch, const T::Expr& rows, const T::Expr& columns,
          DType dtype, T::TensorOptions options = {.exclusive = true})
      : tensor_(name, batch ? T::Extents{*batch, rows, columns} : T::Extents{rows, columns}, dtype, options),
        leads_(batch) {}

  template <class... Subscripts>
  auto operator()(const T::Expr& batch, const Subscripts&... rest) const {
    return leads_ ? tensor_(batch, rest...) : tensor_(rest...);
  }
  DType dtype() const { return tensor_.dtype(); }

 private:
  T::Tensor tensor_;
  bool leads_;
};

/// `b` or `up`.
struct GemmWeight {
  Batched values;
  std::optional<Batched> scale;
  std::optional<Batched> bias;
};

/// Declares the launch's arguments, in the order of its members.
struct GemmOperands {
  explicit GemmOperands(const GemmProblem& problem);

  const T::Expr m, n, k;
  const T::Expr batch;  ///< Or the number of groups.
  const Batched a;
  const std::optional<Batched> a_scale;
  const std::vector<GemmWeight> weights;
  const std::optional<Batched> residual;
  const std::optional<T::Tensor> group_sizes;
  const Batched out;
};

/// Where a tile of the output starts.
struct TilePlace {
  T::Expr batch;  ///< Or the group.
  T::Expr row;
  T::Expr column;
  std::optional<T::Expr> rows = std::nullopt;  ///< Where it ends with its group.
};

}  // namespace tilejit::kernels
