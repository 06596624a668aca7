#include <tilejit/kernels/operation.hpp>

#include "host/named_values.hpp"
#include "host/operations.hpp"

namespace tilejit::kernels {
namespace {

std::optional<KernelInterface> interface_of(std::string_view operation) {
  return with_operation<KernelInterface>(operation, []<class Parameters>() { return Parameters::interface; });
}

template <class Ready>
auto read(const Ready& ready, std::span<const NamedValue> values) {
  return NamedValues(ready.jit().name(), values).read<typename Ready::Arguments, typename Ready::Options>();
}

template <class Ready>
TuneResult tune_by_name(const Ready& ready, std::span<const NamedValue> values, const TuneOptions& how) {
  const auto [arguments, options] = read(ready, values);
  if constexpr (requires { ready.tune(arguments, options, how); }) {
    return ready.tune(arguments, options, how);
  } else if constexpr (requires { ready.tune(arguments, how); }) {
    return ready.tune(arguments, how);
  } else {
    throw Error(ready.jit().name() + " has no autotuner.");
  }
}

template <class Ready>
Dims output_shape_by_name(const Ready& ready, std::span<const NamedValue> values) {
  if constexpr (requires { &Ready::output_shape; }) {
    const auto [arguments, options] = read(ready, values);
    return Ready::output_shape(arguments, options);
  } else {
    throw Error(ready.jit().name() + " has no output_shape; its arguments have the shapes that the manual gives.");
  }
}

}  // namespace

Operation::Operation(std::string_view name)
    : Operation(interface_of(name) ? detail::ready_jit(name) : find_kernel(name)) {}

Operation::Operation(const Jit& jit) : name_(jit.name()) {
  // One from the first release's bundle has no interface, and is refused as another revision.
  const std::string_view kind = jit.interface().name.empty() ? std::string_view(name_) : jit.interface().name;
  for_each_operation([&]<class Parameters>() {
    if (Parameters::interface.name != kind) return;
    const typename Parameters::Operation ready(jit);
    prepare_ = [ready](std::span<const NamedValue> values) {
      const auto [arguments, options] = read(ready, values);
      return ready.prepare(arguments, options);
    };
    tune_ = [ready](std::span<const NamedValue> values, const TuneOptions& how) {
      return tune_by_name(ready, values, how);
    };
    output_shape_ = [ready](std::span<const NamedValue> values) { return output_shape_by_name(ready, values); };
  });
  if (!prepare_)
    throw Error(name_ + " is no ready operation, nor one with its own epilogue or rules. Launch it as a function.");
}

}  // namespace tilejit::kernels

tilejit::Jit tilejit::detail::checked_jit(Jit jit, std::string_view operation) {
  require_interface(jit.name(), jit.interface(), kernels::interface_of(operation).value());
  return jit;
}
