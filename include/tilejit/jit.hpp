#pragma once
#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tilejit/function.hpp>
#include <tilejit/parameter.hpp>
#include <tilejit/runtime.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace tilejit {

/// What a kernel's callers and its compiled code agree on. Raise the revision when its parameters, its arguments or its
/// results change.
struct KernelInterface {
  std::string_view name;  ///< Empty for a kernel that declares none.
  int revision = 0;
  bool operator==(const KernelInterface&) const = default;
};

namespace detail {
class SpecializationTable;
struct JitAccess;
struct StructAccess;

/// Throws, naming `kernel`, unless the two are the same.
void require_interface(std::string_view kernel, const KernelInterface& given, const KernelInterface& wanted);

/// A kernel function with its parameter types erased.
struct KernelFunction {
  using Body = std::function<void(std::span<const Parameter>)>;

  KernelFunction() = default;
  template <class... Parameters>
  explicit KernelFunction(std::function<void(Parameters...)> function)
      : types{example_of<std::remove_cvref_t<Parameters>>()...},
        call([function = std::move(function)](std::span<const Parameter> values) {
          [&]<std::size_t... Index>(std::index_sequence<Index...>) {
            function(from_parameter<std::remove_cvref_t<Parameters>>(values[Index])...);
          }(std::index_sequence_for<Parameters...>{});
        }) {}

  std::vector<Parameter> types;
  Body call;
  KernelInterface interface;
};
}  // namespace detail

/// A kernel function and everything compiled from it. Thread-safe and fine as a global; copies share their code.
class Jit {
 public:
  /// `function` is a function or a lambda whose parameter types are spelled out. Give all the names or none.
  template <class Callable>
  Jit(std::string name, Callable function, std::vector<ParameterDeclaration> parameters = {},
      const Runtime& runtime = Runtime::global())
      : table_(make_table(std::move(name), detail::KernelFunction(std::function(std::move(function))),
                          std::move(parameters), runtime)) {}

  template <class Callable, std::same_as<std::vector<std::string>> Names>
  Jit(std::string name, Callable function, const Names& names, const Runtime& runtime = Runtime::global())
      : Jit(std::move(name), std::move(function), std::vector<ParameterDeclaration>(names.begin(), names.end()),
            runtime) {}

  // Deduced, so that a braced list of parameters is never tried as a runtime's options.
  template <class Callable, std::same_as<Runtime> Given>
  Jit(std::string name, Callable function, const Given& runtime)
      : Jit(std::move(name), std::move(function), {}, runtime) {}

  /// Traces the function for these parameters the first time, and is a hash look-up after that.
  /// Throws for a value that the parameter's type can't hold.
  template <class... Values>
  Function operator()(const Values&... values) const {
    return find(std::array<detail::Parameter, sizeof...(Values)>{detail::to_parameter(values)...});
  }

  /// The same, for parameters known only at run time: by position, or by name in any order.
  Function specialize(std::span<const ParameterValue> values) const;
  /// Omitted parameters take their defaults, which may be traits of `gpu`.
  Function specialize(std::span<const NamedParameter> values, const GpuTraits& gpu = {}) const;

  /// This `Jit`, giving functions that never wait for their own code: while a background thread traces, compiles and
  /// loads it, they launch `dynamic` with the same arguments. The two must compute the same thing.
  [[nodiscard]] Jit with_fallback(const Function& dynamic) const;

  const std::string& name() const;
  /// Empty if none were given.
  const std::vector<std::string>& parameter_names() const;
  /// That of its `ParameterStruct`, or an empty one.
  KernelInterface interface() const;

  bool operator==(const Jit&) const = default;

 private:
  friend class detail::ParameterList;
  friend struct detail::JitAccess;
  friend struct detail::StructAccess;
  explicit Jit(std::shared_ptr<detail::SpecializationTable> table) : table_(std::move(table)) {}

  static std::shared_ptr<detail::SpecializationTable> make_table(std::string name, detail::KernelFunction function,
                                                                 std::vector<ParameterDeclaration> parameters,
                                                                 const Runtime& runtime);
  static std::shared_ptr<detail::SpecializationTable> make_table_without_source(
      std::string name, detail::KernelFunction check, std::vector<ParameterDeclaration> parameters,
      const Runtime& runtime);
  Function find(std::span<const detail::Parameter> values) const;
  Jit with_own_fallback(std::span<const detail::Parameter> values) const;

  std::shared_ptr<detail::SpecializationTable> table_;
  std::shared_ptr<const detail::Specialization> fallback_;
};

/// Makes `jit` known by its name throughout the process. Throws if a different `Jit` has taken the name.
void register_kernel(const Jit& jit);

/// The one registered as `name`, else the one in the global runtime's bundle. Throws, listing the known names.
Jit find_kernel(std::string_view name);

/// Sorted by name.
std::vector<Jit> registered_kernels();

}  // namespace tilejit
