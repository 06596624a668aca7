#include "runtime/capi/values.hpp"

#include <span>

#include "base/error.hpp"

namespace tilejit::detail {
namespace {

/// Its text goes on from the argument's name, as Python's does.
struct UnknownDType : Error {
  using Error::Error;
};

[[noreturn]] void refuse_argument(std::string_view kernel, std::string_view name, const Error& reason) {
  const bool goes_on = dynamic_cast<const UnknownDType*>(&reason) != nullptr;
  fail("{}: argument {}{} {}", kernel, name, goes_on ? "" : ":", reason.what());
}

template <class T>
std::span<const T> items_of(const T* items, std::size_t count, const char* what) {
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

ParameterValue to_parameter_value(const tilejit_value& value) {
  if (value.kind == TILEJIT_TEXT) return std::string(required(value.as.text, "its text"));
  return to_number(value, "text");
}

tilejit_value value_in(const tilejit_value& value) { return value; }
tilejit_value value_in(const tilejit_named_value& named) { return named.value; }

/// The GPU that holds the first of the tensors that have memory. The launch names a tensor that isn't there.
template <class Value>
Device owner_of(std::span<const Value> values) {
  for (const Value& item : values) {
    const tilejit_value value = value_in(item);
    if (value.kind != TILEJIT_TENSOR || value.as.tensor == nullptr || value.as.tensor->data == nullptr) continue;
    if (const std::optional<Device> owner = Device::holding(value.as.tensor->data)) return *owner;
  }
  return Device::open("cuda:0");
}

template <class Value>
TensorView to_view(const tilejit_value& value, std::span<const Value> all) {
  const tilejit_tensor& tensor = *required(value.as.tensor, "its tensor");
  const auto dtype = parse_dtype(required(tensor.dtype, "its dtype"));
  if (!dtype) {
    throw UnknownDType(
        fmt::format("has the dtype {}, which tilejit lacks; use one such as f16, bf16, f32 or i32.", tensor.dtype));
  }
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
auto convert_all(const tilejit_value* values, std::size_t count, Convert convert, const auto& refuse) {
  std::vector<decltype(convert(*values))> converted;
  converted.reserve(count);
  for (const tilejit_value& value : items_of(values, count, "the list of values")) {
    try {
      converted.push_back(convert(value));
    } catch (const Error& error) {
      refuse(converted.size(), error);
    }
  }
  return converted;
}

}  // namespace

std::vector<ParameterValue> to_parameter_values(const tilejit_value* values, std::size_t count) {
  return convert_all(values, count, to_parameter_value,
                     [](std::size_t index, const Error& error) { fail("parameter {}: {}", index + 1, error.what()); });
}

std::vector<Argument> to_arguments(const PortableFunction& function, const tilejit_value* values, std::size_t count) {
  const auto to_argument = [&](const tilejit_value& value) -> Argument {
    if (value.kind == TILEJIT_TENSOR) return to_view(value, std::span(values, count));
    return to_number(value, "a tensor");
  };
  return convert_all(values, count, to_argument, [&](std::size_t index, const Error& error) {
    const Function& any = function.for_any_gpu();
    refuse_argument(any.name(), any.argument_name(index), error);
  });
}

std::vector<NamedValue> to_named_values(const std::string& kernel, const tilejit_named_value* values,
                                        std::size_t count) {
  std::vector<NamedValue> converted;
  converted.reserve(count);
  const std::span all = items_of(values, count, "the list of values");
  for (const auto& [name, value] : all) {
    required(name, "a value's name");
    try {
      if (value.kind == TILEJIT_TENSOR) {
        converted.push_back({name, to_view(value, all)});
      } else if (value.kind == TILEJIT_TEXT) {
        converted.push_back({name, std::string_view(required(value.as.text, "its text"))});
      } else {
        converted.push_back({name, to_number(value, "a tensor or text")});
      }
    } catch (const Error& error) {
      refuse_argument(kernel, name, error);
    }
  }
  return converted;
}

}  // namespace tilejit::detail
