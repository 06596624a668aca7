// Python's numbers and arrays as a launch takes them.
#pragma once
#include <nanobind/nanobind.h>

#include <optional>
#include <tilejit/function.hpp>
#include <vector>

#include "dlpack.hpp"

namespace tilejit::python {

/// What is wrong with a value, as the rest of a sentence. The caller knows the value's name.
struct Unfit : Error {
  using Error::Error;
};

/// Where arrays in host memory launch, if anywhere.
std::optional<Device>& host_device();

/// Calls a function of `tilejit._values`, which reads what has no C interface.
nb::object read_in_python(const char* function, nb::handle value);

/// Of a bool, an int or a float.
std::optional<Number> to_number(nb::handle value);

bool requires_grad(nb::handle tensor);
bool are_plain(const nb::tuple& tensors, const nb::tuple& types, nb::handle is_grad_enabled);

/// Converts one call's values, and learns from them where it must run. They must outlive it.
class Operands {
 public:
  struct Tensor {
    nb::handle object;
    const void* data;
  };

  /// For tensors that `are_plain`, or that have come through the dispatcher.
  static Operands plain();

  Argument convert(nb::handle value);

  /// The one that the arrays' frameworks work on, else the null stream. Throws if they differ.
  Stream stream() const;
  const std::vector<Tensor>& torch_tensors() const { return torch_tensors_; }
  /// These come from a framework that shows no stream, so a launch has to wait before and after.
  const std::vector<Tensor>& streamless() const { return streamless_; }

 private:
  std::optional<TensorView> exchanged(nb::handle value);
  TensorView from_view(nb::handle view, nb::handle array);
  TensorView from_dlpack(nb::handle value);
  void note_stream(void* stream);

  bool are_plain_ = false;
  std::optional<void*> stream_;
  bool has_several_streams_ = false;
  std::vector<Tensor> torch_tensors_, streamless_;
  std::vector<nb::ndarray<nb::ro>> exported_;
};

}  // namespace tilejit::python
