// tilejit._native. _native.pyi describes it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tilejit/tilejit.h>

#include <tilejit/bundle.hpp>
#include <tilejit/kernels/operation.hpp>
#include <tilejit/portable_function.hpp>

#include "gil.hpp"
#include "launch.hpp"

namespace tilejit::python {
namespace {

using namespace nb::literals;
using kernels::Operation;
using WithoutGil = nb::call_guard<GilReleased>;

[[noreturn]] void refuse(std::string_view kernel, std::string_view kind, std::string_view name, const Error& reason) {
  const char* const joint = dynamic_cast<const Unfit*>(&reason) != nullptr ? " " : ": ";
  throw Error(std::string(kernel) + ": " + std::string(kind) + ' ' + std::string(name) + joint + reason.what());
}

struct Kernel {
  Kernel(const Jit& jit, const nb::kwargs& parameters) : name(jit.name()), portable(jit, named(jit, parameters)) {}

  static std::vector<NamedParameter> named(const Jit& jit, const nb::kwargs& parameters) {
    std::vector<NamedParameter> all;
    for (const auto [key, value] : parameters) {
      const auto name = nb::cast<std::string>(key);
      try {
        const nb::object plain = read_in_python("parameter", value);
        const std::optional<Number> number = to_number(plain);
        all.push_back({name, number ? ParameterValue(*number) : nb::cast<std::string>(plain)});
      } catch (const Error& reason) {
        refuse(jit.name(), "parameter", name, reason);
      }
    }
    return all;
  }

  Launch launch(const nb::args& values, const LaunchKeywords& keywords) const {
    Operands operands;
    std::vector<Argument> arguments;
    arguments.reserve(values.size());
    try {
      for (const nb::handle value : values) arguments.push_back(operands.convert(value));
    } catch (const Error& reason) {
      refuse(name, "argument", portable.for_any_gpu().argument_name(arguments.size()), reason);
    }
    const std::optional<Device> device = device_of(arguments);
    return {name,
            {portable.for_gpu(device ? device->traits() : GpuTraits{}).tuned(), std::move(arguments)},
            std::move(operands),
            keywords};
  }

  std::string name;
  PortableFunction portable;
};

/// One call of a ready operation. It borrows the names and the values.
class OperationCall {
 public:
  OperationCall(const Operation& operation, Operands operands, std::size_t count)
      : operation_(&operation), operands_(std::move(operands)) {
    values_.reserve(count);
  }

  OperationCall(const Operation& operation, const nb::kwargs& values) : OperationCall(operation, {}, values.size()) {
    for (const auto [key, value] : values) {
      const auto name = nb::cast<std::string_view>(key);
      if (name == "extra" && (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value))) {
        for (const nb::handle item : value) {
          if (item.is_none()) refuse(operation.name(), "argument", name, Unfit("holds None; pass arrays or numbers."));
          add(name, item);
        }
      } else {
        add(name, value);
      }
    }
  }

  void add(std::string_view name, nb::handle value) {
    if (value.is_none()) return;
    if (nb::isinstance<nb::str>(value)) return values_.push_back({name, nb::cast<std::string_view>(value)});
    try {
      std::visit([&](const auto& converted) { values_.push_back({name, converted}); }, operands_.convert(value));
    } catch (const Error& reason) {
      refuse(operation_->name(), "argument", name, reason);
    }
  }

  Launch launch(const LaunchKeywords& keywords) && {
    return {operation_->name(), operation_->prepare(values_), std::move(operands_), keywords};
  }

  std::vector<std::int64_t> output_shape() const {
    const Dims shape = operation_->output_shape(values_);
    return {shape.begin(), shape.end()};
  }

  TuneResult tune(nb::handle stream, bool again) const {
    const std::optional<Stream> chosen = to_stream(operation_->name(), stream);
    const TuneOptions how{.stream = chosen ? *chosen : operands_.stream(), .again = again};
    const GilReleased others_may_run;
    return operation_->tune(values_, how);
  }

 private:
  const Operation* operation_;
  Operands operands_;
  std::vector<NamedValue> values_;
};

struct BoundLaunch {
  /// For the garbage collector, since an argument may hold its own launch.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<BoundLaunch>(self)->owners.ptr());
    return 0;
  }

  nb::object owners;
  Launch launch;
};

/// For tilejit.torch, whose outputs are new: the names are given once, since keywords would cost a dictionary.
struct PositionalOperation {
  void operator()(const nb::args& values) const {
    OperationCall call(operation, Operands::plain(), values.size());
    for (std::size_t i = 0; i < values.size(); ++i) call.add(names.at(i), values[i]);
    std::move(call).launch({Py_None, Py_None}).run_unnoticed();
  }

  Operation operation;
  std::vector<std::string> names;
};

std::string to_path(nb::handle path) {
  const auto bytes = nb::cast<nb::bytes>(nb::module_::import_("os").attr("fsencode")(path));
  return {bytes.c_str(), bytes.size()};
}

/// A kernel function may throw anything, and a message may quote bytes that aren't UTF-8.
void raise_as_error(const std::exception_ptr& thrown, void* error_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
    PyErr_SetObject(static_cast<PyObject*>(error_type), message.ptr());
  }
}

/// They never change, so a copy may be the original.
template <class T>
nb::class_<T> shared_class(nb::module_& module, const char* name, const auto&... more) {
  return nb::class_<T>(module, name, nb::is_weak_referenceable(), more...)
      .def("__copy__", [](nb::object self) { return self; })
      .def("__deepcopy__", [](nb::object self, nb::handle /*memo*/) { return self; });
}

void bind_function(nb::module_& module) {
  shared_class<Kernel>(module, "Function", "A registered kernel, as in Function('softmax', dtype='bf16', N=4096).")
      .def("__init__", [](Kernel* self, std::string_view kernel,
                          const nb::kwargs& parameters) { new (self) Kernel(find_kernel(kernel), parameters); })
      .def(
          "__call__",
          [](const Kernel& self, const nb::args& arguments, nb::handle stream, nb::handle workspace) {
            self.launch(arguments, {stream, workspace}).run();
          },
          "arguments"_a, "stream"_a = nb::none(), "workspace"_a = nb::none())
      .def(
          "bind",
          [](nb::pointer_and_handle<Kernel> self, const nb::args& arguments, nb::handle stream, nb::handle workspace) {
            return BoundLaunch{nb::make_tuple(self.h, arguments, workspace),
                               self.p->launch(arguments, {stream, workspace})};
          },
          "arguments"_a, "stream"_a = nb::none(), "workspace"_a = nb::none())
      .def(
          "workspace_bytes",
          [](const Kernel& self, const nb::args& arguments, nb::handle stream) {
            return self.launch(arguments, {stream, Py_None}).workspace_bytes();
          },
          "arguments"_a, "stream"_a = nb::none())
      .def(
          "source",
          [](const Kernel& self, std::string_view target) { return self.portable.for_target(target).source(target); },
          "target"_a, WithoutGil());
}

void bind_operation(nb::module_& module) {
  shared_class<Operation>(module, "Operation", "A ready operation. Its keywords are C++'s arguments and options.")
      .def(nb::init<std::string_view>(), "name"_a)
      .def(
          "__call__",
          [](const Operation& self, nb::handle stream, nb::handle workspace, const nb::kwargs& values) {
            OperationCall(self, values).launch({stream, workspace}).run();
          },
          nb::kw_only(), "stream"_a = nb::none(), "workspace"_a = nb::none(), "values"_a)
      .def(
          "bind",
          [](nb::pointer_and_handle<Operation> self, nb::handle stream, nb::handle workspace,
             const nb::kwargs& values) {
            // The caller may change a list of extra arguments later.
            if (values.contains("extra") && nb::isinstance<nb::list>(values["extra"]))
              values["extra"] = nb::tuple(values["extra"]);
            return BoundLaunch{nb::make_tuple(self.h, values, workspace),
                               OperationCall(*self.p, values).launch({stream, workspace})};
          },
          nb::kw_only(), "stream"_a = nb::none(), "workspace"_a = nb::none(), "values"_a)
      .def(
          "workspace_bytes",
          [](const Operation& self, nb::handle stream, const nb::kwargs& values) {
            return OperationCall(self, values).launch({stream, Py_None}).workspace_bytes();
          },
          nb::kw_only(), "stream"_a = nb::none(), "values"_a)
      .def("output_shape",
           [](const Operation& self, const nb::kwargs& values) { return OperationCall(self, values).output_shape(); })
      .def(
          "tune",
          [](const Operation& self, nb::handle stream, bool again, const nb::kwargs& values) {
            return OperationCall(self, values).tune(stream, again);
          },
          nb::kw_only(), "stream"_a = nb::none(), "again"_a = false, "values"_a);

  nb::class_<PositionalOperation>(module, "PositionalOperation")
      .def("__init__",
           [](PositionalOperation* self, std::string_view name, std::vector<std::string> names) {
             new (self) PositionalOperation{Operation(name), std::move(names)};
           })
      .def("__call__", &PositionalOperation::operator());

  nb::class_<Trial>(module, "Trial")
      .def_ro("name", &Trial::name)
      .def_ro("rejection", &Trial::rejection)
      .def_ro("microseconds", &Trial::microseconds);
  nb::class_<TuneResult>(module, "TuneResult")
      .def_ro("winner", &TuneResult::winner)
      .def_ro("trials", &TuneResult::trials);
}

void bind_all(nb::module_& module) {
  nb::set_leak_warnings(false);  // Kernels live in modules' globals, which Python needn't clear at exit.
  PyObject* const error_type = PyErr_NewException("tilejit.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error_type);
  nb::register_exception_translator(raise_as_error, error_type);
  kernels::register_all();

  static const std::array<PyType_Slot, 2> slots{{{Py_tp_traverse, reinterpret_cast<void*>(BoundLaunch::traverse)}}};
  shared_class<BoundLaunch>(module, "BoundLaunch", nb::type_slots(slots.data()))
      .def("__call__", [](const BoundLaunch& self) { self.launch.run(); });
  bind_function(module);
  bind_operation(module);
  shared_class<Bundle>(module, "Bundle", "The kernels in a file that tilejit warm --bundle has made.")
      .def(
          "__init__", [](Bundle* self, nb::handle path) { new (self) Bundle(to_path(path)); }, "path"_a)
      .def("function", [](const Bundle& self, std::string_view kernel,
                          const nb::kwargs& parameters) { return Kernel(self.kernel(kernel), parameters); })
      .def(
          "operation", [](const Bundle& self, std::string_view name) { return Operation(self.kernel(name)); },
          "name"_a);

  module.def("load_plugin", [](nb::handle path) {
    if (tilejit_load_plugin(to_path(path).c_str()) != TILEJIT_OK) throw Error(tilejit_last_error());
  });
  module.def("are_plain", are_plain);
  module.def("wait_for_background", wait_for_background, WithoutGil());
  module.def(
      "exchange_host_device",
      [](const std::optional<std::string>& name) {
        const std::optional<Device> before =
            std::exchange(host_device(), name ? std::optional(Device::open(*name)) : std::nullopt);
        return before ? std::optional(before->name()) : std::nullopt;
      },
      "name"_a.none());
}

}  // namespace
}  // namespace tilejit::python

NB_MODULE(_native, module) { tilejit::python::bind_all(module); }  // NOLINT
