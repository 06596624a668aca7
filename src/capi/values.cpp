#include "capi/values.hpp"

#include <span>

#include "base/dtype.hpp"
#include "runtime/driver/driver.hpp"

namespace tilejit::capi {
namespace {

template <class T>
std::span<const T> items_of(const T* items, std::size_t count, std::string_view what) {
  return {count == 0 ? items : required(items, what), count};
}

Number to_number(const tilejit_value& value, std::string_view alternative) {
  switch (value.kind) {
    case TILEJIT_INTEGER: return value.as.integer;
    case TILEJIT_UNSIGNED: return value.as.unsigned_integer;
    case TILEJIT_REAL: return value.as.real;
    case TILEJIT_BOOLEAN: return value.as.integer != 0;
    default: fail("it must be a number or {}, but its kind is {}.", alternative, value.kind);
  }
}

ParameterValue to_parameter(const tilejit_value& value) {
  if (value.kind == TILEJIT_TEXT) return std::string(required(value.as.text, "its text"));
  return to_number(value, "text");
}

/// The GPU that holds the first of the tensors that have memory. The launch names a tensor that isn't there.
Device owner_of(std::span<const tilejit_value> values) {
  for (const tilejit_value& value : values) {
    if (value.kind != TILEJIT_TENSOR || value.as.tensor == nullptr || value.as.tensor->data == nullptr) continue;
    constexpr auto asked = cuda::PointerAttribute::device_ordinal;
    int ordinal = -1;
    void* answer = &ordinal;
    cuda::driver().pointer_attributes(1, &asked, &answer, reinterpret_cast<cuda::Address>(value.as.tensor->data));
    if (ordinal >= 0) return Device::open(fmt::format("cuda:{}", ordinal));
  }
  return Device::open("cuda:0");
}

TensorView to_view(const tilejit_tensor& tensor, std::span<const tilejit_value> all) {
  const auto dtype = parse_dtype(required(tensor.dtype, "its dtype"));
  if (!dtype) fail("there is no dtype \"{}\". Use a name such as f16, bf16, f32 or i32.", tensor.dtype);
  if (tensor.rank < 0) fail("its rank is {}.", tensor.rank);
  const Device device = tensor.device != nullptr ? Device::open(tensor.device) : owner_of(all);
  const auto rank = static_cast<std::size_t>(tensor.rank);
  const Dims shape = items_of(tensor.shape, rank, "its shape");
  TensorView::Pointer data(tensor.data);
  data.writable = tensor.read_only == 0;
  if (tensor.strides == nullptr) return {data, *dtype, shape, device};
  return {data, *dtype, shape, std::span(tensor.strides, rank), device};
}

template <class Convert>
auto convert_all(const tilejit_value* values, std::size_t count, std::string_view noun, Convert convert) {
  std::vector<decltype(convert(*values))> converted;
  converted.reserve(count);
  for (const tilejit_value& value : items_of(values, count, "the list of values")) {
    try {
      converted.push_back(convert(value));
    } catch (const Error& error) {
      fail("{} {}: {}", noun, converted.size() + 1, error.what());
    }
  }
  return converted;
}

}  // namespace

std::vector<ParameterValue> to_parameters(const tilejit_value* values, std::size_t count) {
  return convert_all(values, count, "parameter", to_parameter);
}

std::vector<Argument> to_arguments(const tilejit_value* values, std::size_t count) {
  return convert_all(values, count, "argument", [&](const tilejit_value& value) -> Argument {
    if (value.kind == TILEJIT_TENSOR) return to_view(*required(value.as.tensor, "its tensor"), {values, count});
    return to_number(value, "a tensor");
  });
}

}  // namespace tilejit::capi
