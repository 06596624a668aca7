#include <limits>
#include <tilejit/tensor_view.hpp>

#include "base/error.hpp"
#include "runtime/artifact/geometry.hpp"
#include "runtime/launch/backend.hpp"

namespace tilejit {
namespace {

cuda::MemoryCheck check_view(const TensorView& view, bool asks_driver) {
  if (view.size() == 0) return {};
  if (is_packed(view.dtype())) {
    if (!PackedBytes(view.dtype(), view.shape(), view.strides()).are_whole) return {packing_fault};
    return check_view(view.bytes(), asks_driver);
  }
  const Reach reach = reach_of(view.shape(), view.strides());
  const auto base = reinterpret_cast<std::uintptr_t>(view.data());
  const int element_bytes = size_of(view.dtype());
  if (base == 0) return {"is a null pointer, which only an empty tensor may be"};
  if (base % static_cast<unsigned>(element_bytes) != 0)
    return {"has an address that is no multiple of its element's size"};
  const auto& gpu = detail::Backend::of(view.device()).gpu;
  if (!gpu || !asks_driver) return {};
  return gpu->check_memory(base + static_cast<std::uintptr_t>(reach.lowest * element_bytes),
                           base + static_cast<std::uintptr_t>(reach.highest * element_bytes));
}

}  // namespace

TensorView::TensorView(Unchecked, Pointer data, DType dtype, const Dims& shape, const Dims& strides, Device device)
    : data_(data), dtype_(dtype), shape_(shape), strides_(strides), device_(device) {
  if (!is_known(dtype)) fail("{} is not the number of a dtype.", static_cast<int>(dtype));
  if (strides.size() != shape.size()) {
    fail("a view of shape {} has strides {}; give one for each dimension.", to_string(shape), to_string(strides));
  }
}

TensorView::TensorView(Pointer data, DType dtype, const Dims& shape, const Dims& strides, Device device)
    : TensorView(Unchecked{}, data, dtype, shape, strides, device) {
  const cuda::MemoryCheck check = check_view(*this, true);
  fault_ = check.fault;
  was_unallocated_ = check.unallocated;
}

TensorView::TensorView(Pointer data, DType dtype, const Dims& shape, Device device)
    : TensorView(data, dtype, shape, dense_strides(shape), device) {}

TensorView TensorView::allocated(Pointer data, DType dtype, const Dims& shape, const Dims& strides, Device device) {
  TensorView view(Unchecked{}, data, dtype, shape, strides, device);
  view.fault_ = check_view(view, false).fault;
  return view;
}

TensorView TensorView::bytes() const {
  if (!is_packed(dtype_)) return *this;
  const PackedBytes packed(dtype_, shape_, strides_);
  TensorView view = *this;
  view.dtype_ = DType::u8;
  view.shape_ = packed.shape;
  view.strides_ = packed.strides;
  if (!packed.are_whole) view.fault_ = packing_fault;
  return view;
}

std::int64_t TensorView::size() const { return element_count(shape_); }

TensorView TensorView::transposed() const {
  const int rank = shape_.size();
  if (rank < 2) fail("a view of shape {} has no two dimensions to swap.", to_string(shape_));
  TensorView result = *this;
  std::swap(result.shape_[rank - 2], result.shape_[rank - 1]);
  std::swap(result.strides_[rank - 2], result.strides_[rank - 1]);
  return result;
}

TensorView TensorView::part(std::int64_t byte_offset, DType dtype, const Dims& shape, const Dims& strides) const {
  Pointer first = data_;
  if (first.address != nullptr) first.address = static_cast<std::byte*>(first.address) + byte_offset;
  TensorView result = allocated(first, dtype, shape, strides, device_);
  if (fault_ != nullptr) result.fault_ = fault_;
  result.was_unallocated_ = was_unallocated_;
  return result;
}

std::optional<TensorView> TensorView::merged(int count) const {
  const int rank = shape_.size();
  if (count < 0 || count > rank) fail("a view of shape {} has no {} dimensions to merge.", to_string(shape_), count);
  std::int64_t extent = 1, stride = count < rank ? shape_[count] * strides_[count] : 1;
  for (int dim = count - 1; dim >= 0; --dim) {
    if (shape_[dim] == 1) continue;
    if (extent == 1) stride = strides_[dim];
    if (strides_[dim] != extent * stride && size() > 0) return std::nullopt;
    extent *= shape_[dim];
  }
  if (extent > std::numeric_limits<std::int32_t>::max()) return std::nullopt;
  TensorView result = *this;
  result.shape_ = {extent};
  result.strides_ = {stride};
  for (int dim = count; dim < rank; ++dim) {
    result.shape_.push_back(shape_[dim]);
    result.strides_.push_back(strides_[dim]);
  }
  return result;
}

}  // namespace tilejit
