#pragma once
#include <optional>
#include <string_view>
#include <tilejit/tensor_view.hpp>

#include "host/out_scaling.hpp"

namespace tilejit::kernels {

/// Takes all but the last dimension of one argument as its rows, and the same dimensions of the others.
class MergedRows {
 public:
  MergedRows(std::string_view operation, const TensorView& first) : operation_(operation), shape_(first.shape()) {}

  TensorView matrix(std::string_view name, const TensorView& view, std::int64_t columns) const;
  /// As wide as the first.
  TensorView matrix(std::string_view name, const TensorView& view) const {
    return matrix(name, view, shape_[shape_.size() - 1]);
  }
  /// With an element for each row.
  TensorView vector(std::string_view name, const TensorView& view) const;
  /// An `out_scale` for rows of this length; by default that of the first.
  TensorView scales(const TensorView& view, OutScaling scaling,
                    std::optional<std::int64_t> length = std::nullopt) const;

 private:
  TensorView merge(std::string_view name, const TensorView& view, std::optional<std::int64_t> columns) const;

  std::string_view operation_;
  Dims shape_;
};

}  // namespace tilejit::kernels
