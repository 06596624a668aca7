#include "host/merged_rows.hpp"

#include <fmt/format.h>

#include <numeric>
#include <utility>

namespace tilejit::kernels {

TensorView MergedRows::matrix(std::string_view name, const TensorView& view, std::int64_t columns) const {
  return merge(name, view, columns);
}

TensorView MergedRows::vector(std::string_view name, const TensorView& view) const {
  return merge(name, view, std::nullopt);
}

TensorView MergedRows::scales(const TensorView& view, OutScaling scaling, std::optional<std::int64_t> length) const {
  if (scaling == OutScaling::token) return vector("out_scale", view);
  return matrix("out_scale", view, (length.value_or(shape_[shape_.size() - 1]) + scale_block - 1) / scale_block);
}

TensorView MergedRows::merge(std::string_view name, const TensorView& view, std::optional<std::int64_t> columns) const {
  const int count = shape_.size() - 1;
  Dims wanted;
  for (int dim = 0; dim < count; ++dim) wanted.push_back(shape_[dim]);
  if (columns) wanted.push_back(*columns);
  if (view.shape() != wanted) {
    throw Error(fmt::format("{}: argument {} has shape [{}], but must have [{}].", operation_, name,
                            fmt::join(view.shape(), ", "), fmt::join(wanted, ", ")));
  }
  if (const std::optional<TensorView> rows = view.merged(count)) return *rows;
  const std::int64_t rows = std::reduce(shape_.begin(), shape_.begin() + count, std::int64_t{1}, std::multiplies());
  if (!std::in_range<int>(rows))
    throw Error(fmt::format("{}: argument {} has {} rows, but must have fewer than 2^31.", operation_, name, rows));
  throw Error(
      fmt::format("{}: argument {} has strides [{}], so its first {} dimensions can't be taken as rows; copy it.",
                  operation_, name, fmt::join(view.strides(), ", "), count));
}

}  // namespace tilejit::kernels
