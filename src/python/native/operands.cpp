#include "operands.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "gil.hpp"

namespace tilejit::python {
namespace {

constexpr std::size_t usual_tensors = 8;

struct TensorType {
  PyTypeObject* type;
  const ExchangeApi* api;
  bool is_torch;
};

// The GIL guards these two tables. Their entries are never freed.
TensorType tensor_type_of(nb::handle value) {
  constexpr std::size_t most_types = 32;
  static std::vector<TensorType> known;
  const auto found = std::ranges::find(known, Py_TYPE(value.ptr()), &TensorType::type);
  if (found != known.end()) return *found;
  const TensorType type{Py_TYPE(value.ptr()), exchange_api_of(value.type()),
                        nb::cast<bool>(read_in_python("is_torch_tensor", value))};
  if (known.size() < most_types) {
    value.type().inc_ref();
    known.push_back(type);
  }
  return type;
}

Device gpu_numbered(int ordinal) {
  static std::vector<std::pair<int, Device>> known;
  const auto found = std::ranges::find(known, ordinal, &std::pair<int, Device>::first);
  if (found != known.end()) return found->second;
  return known.emplace_back(ordinal, Device::open("cuda:" + std::to_string(ordinal))).second;
}

Device device_for_host_memory() {
  if (!host_device()) throw Unfit(std::string(detail::host_memory_fault) + '.');
  return *host_device();
}

/// PyTorch's DLPack export leaves out a pending negation.
bool is_lazily_negated(nb::handle tensor) {
  static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
  const nb::object answer = nb::steal(PyObject_CallMethodNoArgs(tensor.ptr(), is_neg));
  if (!answer) nb::raise_python_error();
  return answer.is(Py_True);
}

Dims to_dims(const std::int64_t* values, std::size_t count) {
  if (count > Dims::capacity) throw Unfit("has more than 8 dimensions; merge some of them.");
  return std::span(values, count);
}

Dims to_dims(nb::handle sequence) {
  std::vector<std::int64_t> values;
  if (!nb::try_cast(sequence, values))
    throw Unfit(std::string("has the shape or strides ") + nb::repr(sequence).c_str() + ", which aren't integers.");
  return to_dims(values.data(), values.size());
}

}  // namespace

std::optional<Device>& host_device() {
  static std::optional<Device> device;
  return device;
}

nb::object read_in_python(const char* function, nb::handle value) {
  const nb::module_ values = nb::module_::import_("tilejit._values");
  try {
    return call_or_hang([&] { return values.attr(function)(value); });
  } catch (const nb::python_error& error) {
    if (!error.matches(values.attr("UnfitError"))) throw;
    throw Unfit(nb::str(error.value()).c_str());
  }
}

std::optional<Number> to_number(nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True);
  if (PyFloat_Check(value.ptr())) return PyFloat_AsDouble(value.ptr());
  if (!PyLong_Check(value.ptr())) return std::nullopt;
  if (std::int64_t whole = 0; nb::try_cast(value, whole)) return whole;
  if (std::uint64_t large = 0; nb::try_cast(value, large)) return large;
  throw Unfit(std::string("is ") + nb::str(value).c_str() + ", which doesn't fit in 64 bits.");
}

bool requires_grad(nb::handle tensor) {
  static PyObject* const name = PyUnicode_InternFromString("requires_grad");
  return nb::getattr(tensor, name).is(Py_True);
}

bool are_plain(const nb::tuple& tensors, const nb::tuple& types, nb::handle is_grad_enabled) {
  static PyObject* const is_meta = PyUnicode_InternFromString("is_meta");
  const auto is_plain = [&](nb::handle tensor) {
    return std::any_of(types.begin(), types.end(), [&](nb::handle type) { return tensor.type().is(type); }) &&
           !(requires_grad(tensor) && is_grad_enabled().is(Py_True)) && nb::getattr(tensor, is_meta).is(Py_False) &&
           !is_lazily_negated(tensor);
  };
  return std::all_of(tensors.begin(), tensors.end(), [&](nb::handle item) { return item.is_none() || is_plain(item); });
}

Operands Operands::plain() {
  Operands operands;
  operands.are_plain_ = true;
  return operands;
}

Argument Operands::convert(nb::handle value) {
  if (const std::optional<Number> number = to_number(value)) return *number;
  if (const std::optional<TensorView> view = exchanged(value)) return *view;
  const nb::object plain = read_in_python("argument", value);
  if (const std::optional<Number> number = to_number(plain)) return *number;
  if (plain.is_none()) return from_dlpack(value);
  if (const nb::object stream = plain[1]; !stream.is_none())
    note_stream(std::bit_cast<void*>(nb::cast<std::uintptr_t>(stream)));
  return from_view(plain[0], value);
}

/// Nothing for whatever is unusual, which Python then takes or explains.
std::optional<TensorView> Operands::exchanged(nb::handle value) {
  const auto [type, api, is_torch] = tensor_type_of(value);
  if (api == nullptr || (is_torch && !are_plain_ && is_lazily_negated(value))) return std::nullopt;
  nb::dlpack::dltensor tensor;
  if (api->describe(value.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = dtype_of(tensor.dtype);
  const bool is_on_gpu = tensor.device.device_type == nb::device::cuda::value;
  if (!dtype || (!is_on_gpu && tensor.device.device_type != nb::device::cpu::value)) return std::nullopt;

  void* stream = nullptr;
  if (is_on_gpu && (!is_torch || torch_tensors_.empty())) {
    if (api->current_stream(tensor.device.device_type, tensor.device.device_id, &stream) != 0) nb::raise_python_error();
    note_stream(stream);
  }
  void* const data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (is_torch && torch_tensors_.empty()) torch_tensors_.reserve(usual_tensors);
  if (is_torch) torch_tensors_.push_back({value, data});
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  return TensorView::allocated(data, *dtype, to_dims(tensor.shape, rank), to_dims(tensor.strides, rank),
                               is_on_gpu ? gpu_numbered(tensor.device.device_id) : device_for_host_memory());
}

TensorView Operands::from_view(nb::handle view, nb::handle array) {
  std::uintptr_t address = 0;
  if (const nb::object given = view.attr("address"); !given.is_none() && !nb::try_cast(given, address))
    throw Unfit(std::string("has the address ") + nb::repr(given).c_str() + ", which is no unsigned integer.");
  TensorView::Pointer data(std::bit_cast<void*>(address));
  data.writable = !nb::cast<bool>(nb::bool_(nb::object(view.attr("read_only"))));
  const DType dtype = *parse_dtype(nb::cast<std::string>(read_in_python("dtype_name", view.attr("dtype"))));
  const Dims shape = to_dims(view.attr("shape"));
  const auto device = [&] {
    const auto name = nb::cast<std::optional<std::string>>(view.attr("device"));
    if (name) return *name == "cpu" ? device_for_host_memory() : Device::open(*name);
    const std::optional<Device> owner = Device::holding(data.address);
    return owner ? *owner : gpu_numbered(0);
  };
  if (tensor_type_of(array).is_torch) torch_tensors_.push_back({array, data.address});
  const nb::object strides = view.attr("strides");
  return strides.is_none() ? TensorView(data, dtype, shape, device())
                           : TensorView(data, dtype, shape, to_dims(strides), device());
}

TensorView Operands::from_dlpack(nb::handle value) {
  nb::ndarray<> writable;
  nb::ndarray<nb::ro>& array = exported_.emplace_back();
  const bool is_writable = nb::try_cast(value, writable, false);
  if (is_writable) array = nb::ndarray<nb::ro>(writable);
  if (!is_writable && !nb::try_cast(value, array, false)) throw Unfit("can't be exported through DLPack.");
  const std::optional<DType> dtype = dtype_of(array.dtype());
  if (!dtype) throw Unfit("has a dtype that tilejit lacks; use one such as f16, bf16, f32 or i32.");
  TensorView::Pointer data(array.data());
  data.writable = is_writable;
  streamless_.push_back({value, data.address});
  return {data, *dtype, to_dims(array.shape_ptr(), array.ndim()), to_dims(array.stride_ptr(), array.ndim()),
          array.device_type() == nb::device::cpu::value ? device_for_host_memory() : gpu_numbered(array.device_id())};
}

void Operands::note_stream(void* stream) {
  has_several_streams_ |= stream_.value_or(stream) != stream;
  stream_ = stream;
}

Stream Operands::stream() const {
  if (has_several_streams_)
    throw Error("the arguments are in use on different streams. Make one wait for the others, and pass stream=.");
  return static_cast<CUstream_st*>(stream_.value_or(nullptr));
}

}  // namespace tilejit::python
