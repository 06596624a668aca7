#include <tilejit/tensor_view.hpp>

#include "base/error.hpp"
#include "jit/backend.hpp"
#include "runtime/artifact/geometry.hpp"

namespace tilejit {
namespace {

cuda::MemoryCheck check_view(const TensorView& view) {
  if (view.size() == 0) return {};
  const Reach reach = reach_of(view.shape(), view.strides());
  const auto base = reinterpret_cast<std::uintptr_t>(view.data());
  const int element_bytes = size_of(view.dtype());
  if (base == 0) return {"is a null pointer, which only an empty tensor may be"};
  if (base % static_cast<unsigned>(element_bytes) != 0)
    return {"has an address that is no multiple of its element's size"};
  const auto& gpu = detail::Backend::of(view.device()).gpu;
  if (!gpu) return {};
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
  const cuda::MemoryCheck check = check_view(*this);
  fault_ = check.fault;
  was_unallocated_ = check.unallocated;
}

TensorView::TensorView(Pointer data, DType dtype, const Dims& shape, Device device)
    : TensorView(data, dtype, shape, dense_strides(shape), device) {}

std::int64_t TensorView::size() const { return element_count(shape_); }

}  // namespace tilejit
