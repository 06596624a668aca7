#include <dlfcn.h>
#include <tilejit/tilejit.h>

#include <new>
#include <tilejit/bundle.hpp>

#include "capi/portable_function.hpp"
#include "capi/values.hpp"
#include "jit/backend.hpp"
#include "jit/specialization.hpp"
#include "runtime/artifact/geometry.hpp"
#include "target/gpu_models.hpp"

struct tilejit_function : tilejit::capi::PortableFunction {
  using PortableFunction::PortableFunction;
};

struct tilejit_bundle {
  tilejit::Bundle bundle;
};

namespace tilejit::capi {
namespace {

thread_local std::string last_error;

tilejit_status record(const char* message, tilejit_status status) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

template <class Body>
tilejit_status guarded(Body body) noexcept {
  try {
    body();
    return TILEJIT_OK;
  } catch (const std::bad_alloc&) {
    return record("out of memory", TILEJIT_OUT_OF_HOST_MEMORY);
  } catch (const std::exception& error) {
    return record(error.what(), TILEJIT_ERROR);
  } catch (...) {
    return record("a kernel function or a plugin threw something that is no std::exception.", TILEJIT_ERROR);
  }
}

void load_plugin(const char* path) {
  const cuda::CompileScope scope;  // A forked child must not find the plugin half loaded.
  // Never closed: the registry keeps its kernel functions.
  void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("can't load the plugin: {}", dlerror());
  void* const entry = dlsym(library, "tilejit_register_kernels");
  if (entry == nullptr)
    fail("{} is no plugin: it must define tilejit_register_kernels, from <tilejit/tilejit.h>.", path);
  reinterpret_cast<decltype(&tilejit_register_kernels)>(entry)();
}

template <class FindKernel>
tilejit_status create(FindKernel find, const char* kernel, const char* const* names, const tilejit_value* parameters,
                      std::size_t count, tilejit_function** function) {
  return guarded([&] {
    *required(function, "the place for the function") = nullptr;
    const Jit jit = find(required(kernel, "the kernel's name"));
    const std::vector<ParameterValue> values = to_parameters(parameters, count);
    if (names == nullptr) {
      *function = new tilejit_function(jit, values);
      return;
    }
    std::vector<NamedParameter> named;
    named.reserve(count);
    for (const ParameterValue& value : values)
      named.push_back({required(names[named.size()], "a parameter's name"), value});
    *function = new tilejit_function(jit, std::move(named));
  });
}

/// A launch's arguments, and the function for their GPU and the stream.
struct Launch {
  Launch(const PortableFunction* portable, const tilejit_value* values, std::size_t count, void* stream)
      : arguments(to_arguments(values, count)),
        device(detail::find_device(arguments, std::nullopt)),
        function(
            portable->for_gpu(device ? device->traits() : GpuTraits{}).on(static_cast<CUstream_st*>(stream)).tuned()) {}

  /// Too few bytes are no exception, because a caller may offer none on every launch.
  tilejit_status run_in(void* workspace, std::size_t bytes) const {
    const std::size_t needed = function.workspace_bytes(arguments);
    if (bytes < needed) {
      const std::string& name = detail::Specialization::of(function).signature().name;
      return record(
          fmt::format("{}: the workspace has {} bytes, but these arguments need {}.", name, bytes, needed).c_str(),
          TILEJIT_WORKSPACE_TOO_SMALL);
    }
    const Dims shape{static_cast<std::int64_t>(needed / allocation_alignment), allocation_alignment};
    (needed > 0 && device ? function.with_workspace({workspace, DType::u8, shape, *device}) : function)
        .launch(arguments);
    return TILEJIT_OK;
  }

  std::vector<Argument> arguments;
  std::optional<Device> device;
  Function function;
};

const ParameterSpec& argument_spec(const PortableFunction& function, std::size_t index) {
  const Signature& signature = detail::Specialization::of(function.for_any_gpu()).signature();
  if (index >= signature.parameters.size())
    fail("{} takes only {} arguments.", signature.name, signature.parameters.size());
  return signature.parameters[index];
}

std::string source(const PortableFunction& function, std::string_view name) {
  const Target target = parse_target(name);
  return function.for_gpu(default_gpu(target).value_or(gpu_with(target.capability, GpuTraits{}.sm_count))).source(name);
}

}  // namespace
}  // namespace tilejit::capi

namespace capi = tilejit::capi;
using capi::guarded;
using capi::required;

const char* tilejit_last_error() { return capi::last_error.c_str(); }

tilejit_status tilejit_load_plugin(const char* path) {
  return guarded([&] { capi::load_plugin(required(path, "the plugin's path")); });
}

tilejit_status tilejit_function_create(const char* kernel, const char* const* names, const tilejit_value* parameters,
                                       size_t count, tilejit_function** function) {
  return capi::create(tilejit::find_kernel, kernel, names, parameters, count, function);
}

void tilejit_function_destroy(tilejit_function* function) { delete function; }

tilejit_status tilejit_function_launch(const tilejit_function* function, const tilejit_value* arguments, size_t count,
                                       void* stream) {
  return guarded([&] {
    const capi::Launch launch(required(function, "the function"), arguments, count, stream);
    launch.function.launch(launch.arguments);
  });
}

tilejit_status tilejit_function_workspace_bytes(const tilejit_function* function, const tilejit_value* arguments,
                                                size_t count, void* stream, size_t* bytes) {
  return guarded([&] {
    const capi::Launch launch(required(function, "the function"), arguments, count, stream);
    *required(bytes, "the place for the size") = launch.function.workspace_bytes(launch.arguments);
  });
}

tilejit_status tilejit_function_launch_with_workspace(const tilejit_function* function, const tilejit_value* arguments,
                                                      size_t count, void* stream, void* workspace, size_t bytes) {
  tilejit_status launched = TILEJIT_OK;
  const tilejit_status status = guarded([&] {
    launched = capi::Launch(required(function, "the function"), arguments, count, stream).run_in(workspace, bytes);
  });
  return status != TILEJIT_OK ? status : launched;
}

tilejit_status tilejit_function_argument_is_written(const tilejit_function* function, size_t index, int32_t* written) {
  return guarded([&] {
    *required(written, "the place for the answer") =
        capi::argument_spec(*required(function, "the function"), index).written ? 1 : 0;
  });
}

tilejit_status tilejit_function_argument_name(const tilejit_function* function, size_t index, const char** name) {
  return guarded([&] {
    *required(name, "the place for the name") =
        capi::argument_spec(*required(function, "the function"), index).name.c_str();
  });
}

tilejit_status tilejit_function_source(const tilejit_function* function, const char* target, const char** source) {
  return guarded([&] {
    thread_local std::string text;
    text = capi::source(*required(function, "the function"), required(target, "the target"));
    *required(source, "the place for the source") = text.c_str();
  });
}

tilejit_status tilejit_bundle_open(const char* path, tilejit_bundle** bundle) {
  return guarded([&] {
    *required(bundle, "the place for the bundle") = nullptr;
    *bundle = new tilejit_bundle{tilejit::Bundle(std::string(required(path, "the bundle's path")))};
  });
}

tilejit_status tilejit_bundle_function_create(const tilejit_bundle* bundle, const char* kernel,
                                              const char* const* names, const tilejit_value* parameters, size_t count,
                                              tilejit_function** function) {
  const auto find = [&](std::string_view name) { return required(bundle, "the bundle")->bundle.kernel(name); };
  return capi::create(find, kernel, names, parameters, count, function);
}

void tilejit_bundle_close(tilejit_bundle* bundle) { delete bundle; }
