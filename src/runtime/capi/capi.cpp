#include <dlfcn.h>

#include <new>
#include <tilejit/c_bridge.hpp>

#include "base/error.hpp"
#include "runtime/artifact/geometry.hpp"
#include "runtime/capi/values.hpp"
#include "runtime/launch/backend.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit::detail {
namespace {

struct WorkspaceTooSmall : Error {
  using Error::Error;
};

thread_local std::string last_error;

tilejit_status record(const char* message, tilejit_status status) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

void load_plugin(const char* path) {
  const cuda::CompileScope scope;  // A forked child must not find the plugin half loaded.
  // Never closed: the registry keeps its kernel functions.
  void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("can't load the plugin: {}", dlerror());
  void* const entry = dlsym(library, "tilejit_register_kernels");
  if (entry == nullptr)
    fail("{} is no plugin: it must define tilejit_register_kernels, from <tilejit/tilejit.h>.", path);
  Dl_info ours{}, theirs{};
  dladdr(reinterpret_cast<void*>(&record), &ours);
  if (dladdr(dlsym(library, "tilejit_load_plugin"), &theirs) != 0 && theirs.dli_fbase != ours.dli_fbase) {
    fail(
        "{} is linked with {}, but this program with {}. A plugin needs the program's own release of tilejit, and "
        "its compiler.",
        path, theirs.dli_fname, ours.dli_fname);
  }
  reinterpret_cast<decltype(&tilejit_register_kernels)>(entry)();
}

template <class FindKernel>
tilejit_status create(FindKernel find, const char* kernel, const char* const* names, const tilejit_value* parameters,
                      std::size_t count, tilejit_function** function) {
  return guarded([&] {
    *required(function, "the place for the function") = nullptr;
    const Jit jit = find(required(kernel, "the kernel's name"));
    const std::vector<ParameterValue> values = to_parameter_values(parameters, count);
    if (names == nullptr) {
      *function = new tilejit_function{PortableFunction(jit.specialize(values))};
      return;
    }
    std::vector<NamedParameter> named;
    named.reserve(count);
    for (const ParameterValue& value : values)
      named.push_back({required(names[named.size()], "a parameter's name"), value});
    *function = new tilejit_function{PortableFunction(jit, std::move(named))};
  });
}

PreparedLaunch prepare(const tilejit_function* function, const tilejit_value* values, std::size_t count) {
  const PortableFunction& portable = required(function, "the function")->portable;
  std::vector<Argument> arguments = to_arguments(portable, values, count);
  return {portable.for_gpu(traits_for(arguments)).tuned(), std::move(arguments)};
}

const Function& any_form_of(const tilejit_function* function) {
  return required(function, "the function")->portable.for_any_gpu();
}

}  // namespace

tilejit_status record_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return record("out of memory", TILEJIT_OUT_OF_HOST_MEMORY);
  } catch (const WorkspaceTooSmall& error) {
    return record(error.what(), TILEJIT_WORKSPACE_TOO_SMALL);
  } catch (const std::exception& error) {
    return record(error.what(), TILEJIT_ERROR);
  } catch (...) {
    return record("a kernel function or a plugin threw something that is no std::exception.", TILEJIT_ERROR);
  }
}

void launch_in(const PreparedLaunch& launch, Stream stream, void* workspace, std::size_t bytes) {
  const Function function = launch.function.on(stream);
  const std::size_t needed = function.workspace_bytes(launch.arguments);
  if (bytes < needed) {
    throw WorkspaceTooSmall(fmt::format("{}: the workspace has {} bytes, but these arguments need {}.",
                                        Specialization::of(function).signature().name, bytes, needed));
  }
  const Backend* const backend = find_backend(launch.arguments);
  const Dims shape{static_cast<std::int64_t>(needed / allocation_alignment), allocation_alignment};
  (needed > 0 && backend != nullptr ? function.with_workspace({workspace, DType::u8, shape, backend->device()})
                                    : function)
      .launch(launch.arguments);
}

}  // namespace tilejit::detail

namespace detail = tilejit::detail;
using detail::guarded;
using detail::required;

const char* tilejit_last_error() { return detail::last_error.c_str(); }

tilejit_status tilejit_load_plugin(const char* path) {
  return guarded([&] { detail::load_plugin(required(path, "the plugin's path")); });
}

tilejit_status tilejit_function_create(const char* kernel, const char* const* names, const tilejit_value* parameters,
                                       size_t count, tilejit_function** function) {
  return detail::create(tilejit::find_kernel, kernel, names, parameters, count, function);
}

void tilejit_function_destroy(tilejit_function* function) { delete function; }

tilejit_status tilejit_function_launch(const tilejit_function* function, const tilejit_value* arguments, size_t count,
                                       void* stream) {
  return guarded([&] { detail::prepare(function, arguments, count)(static_cast<CUstream_st*>(stream)); });
}

tilejit_status tilejit_function_workspace_bytes(const tilejit_function* function, const tilejit_value* arguments,
                                                size_t count, void* stream, size_t* bytes) {
  return guarded([&] {
    *required(bytes, "the place for the size") =
        detail::prepare(function, arguments, count).workspace_bytes(static_cast<CUstream_st*>(stream));
  });
}

tilejit_status tilejit_function_launch_with_workspace(const tilejit_function* function, const tilejit_value* arguments,
                                                      size_t count, void* stream, void* workspace, size_t bytes) {
  return guarded([&] {
    detail::launch_in(detail::prepare(function, arguments, count), static_cast<CUstream_st*>(stream), workspace, bytes);
  });
}

tilejit_status tilejit_function_argument_is_written(const tilejit_function* function, size_t index, int32_t* written) {
  return guarded(
      [&] { *required(written, "the place for the answer") = detail::any_form_of(function).writes(index) ? 1 : 0; });
}

tilejit_status tilejit_function_argument_name(const tilejit_function* function, size_t index, const char** name) {
  return guarded(
      [&] { *required(name, "the place for the name") = detail::any_form_of(function).argument_name(index).c_str(); });
}

tilejit_status tilejit_wait_for_background() { return guarded(tilejit::wait_for_background); }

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
  return detail::create(find, kernel, names, parameters, count, function);
}

void tilejit_bundle_close(tilejit_bundle* bundle) { delete bundle; }
