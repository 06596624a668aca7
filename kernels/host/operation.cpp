#include <tilejit/kernels/operation.hpp>

#include "host/named_values.hpp"
#include "host/operations.hpp"

namespace tilejit::kernels {
namespace {

std::optional<KernelInterface> interface_of(std::string_view operation) {
  return with_operation<KernelInterface>(operation, []<class Parameters>() { return Parameters::interface; });
}

const Jit& of_some_operation(const Jit& jit) {
  if (interface_of(jit.name()) && jit.interface().name.empty()) return detail::checked_jit(jit, jit.name());
  if (interface_of(jit.interface().name)) return detail::checked_jit(jit, jit.interface().name);
  throw Error(jit.name() + " is no ready operation, nor one with its own epilogue or rules. Launch it as a function.");
}

/// Calls `use` with the operation's public class, arguments and options.
template <class Result>
Result with_values(const Jit& jit, std::span<const NamedValue> values, const auto& use) {
  return *with_operation<Result>(jit.interface().name, [&]<class Parameters>() {
    using Ready = typename Parameters::Operation;
    const auto [arguments, options] =
        NamedValues(jit.name(), values).read<typename Ready::Arguments, typename Ready::Options>();
    return use(Ready(jit), arguments, options);
  });
}

}  // namespace

Operation::Operation(std::string_view name)
    : Operation(interface_of(name) ? detail::ready_jit(name) : find_kernel(name)) {}

Operation::Operation(const Jit& jit) : jit_(of_some_operation(jit)) {}

PreparedLaunch Operation::prepare(std::span<const NamedValue> values) const {
  return with_values<PreparedLaunch>(jit_, values, [](const auto& ready, const auto& arguments, const auto& options) {
    return ready.prepare(arguments, options);
  });
}

TuneResult Operation::tune(std::span<const NamedValue> values, const TuneOptions& how) const {
  const auto tune = [&](const auto& ready, const auto& arguments, const auto& options) -> TuneResult {
    if constexpr (requires { ready.tune(arguments, options, how); }) {
      return ready.tune(arguments, options, how);
    } else if constexpr (requires { ready.tune(arguments, how); }) {
      return ready.tune(arguments, how);
    } else {
      throw Error(jit_.name() + " has no autotuner; set its tuning yourself.");
    }
  };
  return with_values<TuneResult>(jit_, values, tune);
}

}  // namespace tilejit::kernels

const tilejit::Jit& tilejit::detail::checked_jit(const Jit& jit, std::string_view operation) {
  require_interface(jit.name(), jit.interface(), kernels::interface_of(operation).value());
  return jit;
}
