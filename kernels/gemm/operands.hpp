// The tensors of a GEMM, and a tile's place in them.
#pragma once
#include "gemm/host/problem.hpp"
#include "weights/unpacker.hpp"

namespace tilejit::kernels {

/// The leading extent of what goes with the rows.
inline Batched::Batch planes_of(const GemmProblem& problem, const T::Expr& batch) {
  return problem.form == GemmForm::batched ? Batched::Batch(batch) : std::nullopt;
}

/// `b` or `up`. Declares its arguments in the order of the members.
struct GemmWeight {
  struct Names {
    std::string values, scale, bias;
  };
  /// `batch` is the GEMM's.
  GemmWeight(const GemmProblem& problem, const Names& names, const T::Expr& batch, const T::Expr& n, const T::Expr& k);

  const std::optional<Batched> values;  ///< Or else `packed`.
  const std::optional<PackedWeight> packed;
  const std::optional<Batched> scale;
  const std::optional<Batched> bias;
};

/// The RMSNorm of the output.
struct OutputNorm {
  T::Tensor normed, weight;
  T::Scalar eps;
};

/// Arguments or workspaces.
struct GemmOperands {
  /// Declares a launch's arguments, in the order of the members.
  static GemmOperands declare(const GemmProblem& problem);

  /// The row of `a`, and of `out`, that a row of the GEMM has. Beyond M that is outside them.
  T::Expr a_row(const T::Expr& row) const { return a_rows ? (*a_rows)(row) : row; }
  T::Expr out_row(const T::Expr& row) const { return out_rows ? (*out_rows)(row) : row; }

  T::Expr m, n, k;
  T::Expr batch;  ///< Or the number of groups.
  T::Expr out_height;
  Batched a;
  std::optional<Batched> a_scale;
  std::vector<GemmWeight> weights;
  std::optional<Batched> residual = std::nullopt;
  std::optional<T::Buffer> group_sizes = std::nullopt;
  std::optional<T::Buffer> a_rows = std::nullopt;
  std::optional<T::Buffer> out_rows = std::nullopt;
  Batched out;
  std::optional<Batched> out_scale = std::nullopt;
  std::optional<OutputNorm> norm = std::nullopt;
};

/// What the user's lambdas have made. Either may be empty.
struct OwnSteps {
  GemmGate gate;
  GemmEpilogue epilogue;
};

/// The sum of `b` (0) or `up` (1) at a position in the tile.
using Sums = std::function<T::Expr(int weight, const T::Expr& i, const T::Expr& j)>;

/// Where a tile of the output starts.
struct TilePlace {
  T::Expr batch;  ///< Or the group.
  T::Expr row;
  T::Expr column;
  std::optional<T::Expr> rows = std::nullopt;  ///< Where it ends with its group.

  /// Row `i` of the tile. Those past the end of a group are another tile's, so they are moved to `beyond`.
  T::Expr row_at(const T::Expr& i, const T::Expr& beyond) const {
    return rows ? T::select(i < *rows, row + i, beyond) : row + i;
  }
  /// So many of its rows, or the rows that `picked` has for them.
  T::Slice slice(int count, const std::optional<T::Buffer>& picked) const {
    const T::Slice own = T::slice(row, count, {.valid = rows});
    return picked ? T::gather((*picked)(own)) : own;
  }
};

}  // namespace tilejit::kernels
