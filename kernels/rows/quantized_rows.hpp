#pragma once
#include "rows/host/parameters.hpp"
#include "rows/tiles.hpp"

namespace tilejit::kernels {

/// Declares `out_scale`, if the output has one.
std::optional<T::Tensor> declare_out_scale(const RowPlan& plan, const QuantizedOut& format, const T::Expr& rows);

/// Where a block's rows go, with their scales.
struct QuantizedRows {
  /// `piece_at(column)` gives the f32 values of a piece. Where they don't all fit, scales by token ask for each twice.
  void store(const std::function<T::Tile(const T::Expr& column)>& piece_at) const;

  const RowPlan& plan;
  QuantizedOut format;
  T::Buffer out, scales;
  T::Expr first_row, rank;
};

/// Traces a kernel that quantizes all the rows of `x`.
void quantize_rows(const RowPlan& plan, const QuantizedOut& format, const T::Expr& rows, const T::Buffer& x,
                   const T::Buffer& out, const T::Buffer& scales);

}  // namespace tilejit::kernels
