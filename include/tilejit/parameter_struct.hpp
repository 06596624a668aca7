// A kernel's parameters as one struct, with one list that gives their names, defaults and order.
#pragma once
#include <array>
#include <span>
#include <string>
#include <string_view>
#include <tilejit/jit.hpp>
#include <tilejit/tune.hpp>
#include <vector>

namespace tilejit {

///   struct Scale {
///     static constexpr KernelInterface interface{"scale", 1};
///     static void list(auto& self, auto&& parameter) {
///       parameter(self.length, "N");
///       parameter(self.dtype, "dtype", DType::bf16);
///     }
///     void check(std::string_view kernel) const;  // throws for values that the kernel doesn't take
///     int length;
///     DType dtype;
///   };
///
/// After a name may come a default (a value, a member of `GpuTraits`, `EachOf`, `Like` or `InBucketsIf`), and then a
/// `ContextLimit`. An enum has the names that `names_of(Enum)` gives.
template <class T>
concept ParameterStruct = std::same_as<decltype(T::interface), const KernelInterface>;

// These stand for the forms of `ParameterDeclaration`, but cost a launch nothing.
template <class T>
struct EachOf {
  T first, second;
};
/// @cond
template <class T>
EachOf(T, T) -> EachOf<T>;
/// @endcond
struct Like {
  const char* other;
};
struct InBucketsIf {
  const char* flag;
  std::vector<int> (*buckets)();
};

namespace detail {

template <class T>
concept NamedEnum = requires(T value) { names_of(value); };

struct StructAccess {
  template <class Parameters, class Body>
  static Jit with_source(const std::string& name, Body body, const Runtime& runtime) {
    return Jit(Jit::make_table(name, erased<Parameters>(name, std::move(body)), declarations<Parameters>(), runtime));
  }

  template <class Parameters>
  static Jit without_source(const std::string& name, const Runtime& runtime) {
    KernelFunction check = erased<Parameters>(name, [](const Parameters& /*checked*/) {});
    return Jit(Jit::make_table_without_source(name, std::move(check), declarations<Parameters>(), runtime));
  }

  static Function find(const Jit& jit, const auto& parameters) { return call(&Jit::find, jit, parameters); }
  static Jit with_fallback(const Jit& jit, const auto& parameters) {
    return call(&Jit::with_own_fallback, jit, parameters);
  }

 private:
  template <class Result, class Parameters>
  static Result call(Result (Jit::*method)(std::span<const Parameter>) const, const Jit& jit,
                     const Parameters& parameters) {
    union Unset {  // Setting them all would cost as much as the look-up.
      Unset() {}   // NOLINT(modernize-use-equals-default)
      std::array<Parameter, max_shape_parameters> values;
    } room;
    std::size_t count = 0;
    Parameters::list(parameters,
                     [&](const auto& member, auto&&...) { room.values.at(count++) = to_parameter(member); });
    return (jit.*method)({room.values.data(), count});
  }

  template <class Parameters, class Body>
  static KernelFunction erased(const std::string& name, Body body) {
    KernelFunction function;
    function.interface = Parameters::interface;
    const Parameters example{};
    Parameters::list(example, [&]<class T>(const T&, auto&&...) { function.types.push_back(example_of<T>()); });
    function.call = [name, body = std::move(body)](std::span<const Parameter> values) {
      Parameters parameters{};
      auto next = values.begin();
      Parameters::list(parameters, [&]<class T>(T& member, auto&&...) { member = from_parameter<T>(*next++); });
      parameters.check(name);
      body(parameters);
    };
    return function;
  }

  template <class Parameters>
  static std::vector<ParameterDeclaration> declarations() {
    std::vector<ParameterDeclaration> all;
    const Parameters example{};
    Parameters::list(example, [&]<class T>(const T&, const char* name, const auto&... more) {
      all.push_back(declare(name, more...));
      if constexpr (NamedEnum<T>) {
        const auto names = names_of(T{});
        all.back() = std::move(all.back()).with_names(std::vector<std::string>(names.begin(), names.end()));
      }
    });
    return all;
  }

  static ParameterDeclaration declare(const char* name) { return name; }
  static ParameterDeclaration declare(const char* name, const auto& value) { return {name, value}; }
  template <class T>
  static ParameterDeclaration declare(const char* name, const EachOf<T>& each) {
    return {name, std::vector<ParameterValue>{each.first, each.second}};
  }
  static ParameterDeclaration declare(const char* name, const Like& like) { return declare(name).like(like.other); }
  static ParameterDeclaration declare(const char* name, const InBucketsIf& rule) {
    return declare(name).in_buckets_if(rule.flag, rule.buckets());
  }
  static ParameterDeclaration declare(const char* name, const auto& value, ContextLimit limit) {
    return declare(name, value).limited_by(limit);
  }
};

}  // namespace detail

/// A `Jit` whose kernel function takes a `const Parameters&` that has been checked.
template <ParameterStruct Parameters, std::invocable<const Parameters&> Body>
Jit make_jit(const std::string& name, Body body, const Runtime& runtime = Runtime::global()) {
  return detail::StructAccess::with_source<Parameters>(name, std::move(body), runtime);
}

/// A `Jit` that launches what the runtime's bundle has under this name and interface. It needs no compiler.
template <ParameterStruct Parameters>
Jit make_jit_without_source(const std::string& name, const Runtime& runtime = Runtime::global()) {
  return detail::StructAccess::without_source<Parameters>(name, runtime);
}

/// `jit(...)` with the struct's members.
template <ParameterStruct Parameters>
Function specialize(const Jit& jit, const Parameters& parameters) {
  return detail::StructAccess::find(jit, parameters);
}

/// `jit.with_fallback(specialize(jit, dynamic))`, or just `jit` if it has no source and its bundle lacks `dynamic`.
template <ParameterStruct Parameters>
Jit with_fallback(const Jit& jit, const Parameters& dynamic) {
  return detail::StructAccess::with_fallback(jit, dynamic);
}

/// For `tune`.
template <ParameterStruct Parameters>
Candidate candidate_of(const Parameters& parameters) {
  Candidate values;
  Parameters::list(parameters, [&]<class T>(const T& member, auto&&...) {
    if constexpr (std::is_enum_v<T> && !std::same_as<T, DType>) {
      values.emplace_back(static_cast<std::underlying_type_t<T>>(member));
    } else {
      values.emplace_back(member);
    }
  });
  return values;
}

}  // namespace tilejit
