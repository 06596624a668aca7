// Shape parameters: the C++ arguments of a kernel function.
#pragma once
#include <bit>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <tilejit/device.hpp>
#include <tilejit/dtype.hpp>
#include <tilejit/number.hpp>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace tilejit {

/// A parameter's value that is known only at run time. An enumerator is given as its number, a `DType` also by name.
using ParameterValue = std::variant<Number, DType, std::string>;

struct NamedParameter {
  std::string name;
  ParameterValue value;
};

/// What a green context, which has only part of a GPU, may have too little of.
enum class ContextLimit : std::uint8_t {
  none,
  sm_count,  ///< The parameter is a number of SMs, and is lowered to the context's.
  cluster,   ///< The parameter sets a cluster's size, and becomes 1 where the context has no room for the clusters.
};

namespace detail {
class ParameterList;
}  // namespace detail

/// A parameter's name, and what a call by name or a manifest gets where it omits the parameter.
///
///   {"N", {"dtype", DType::bf16}, {"sm_count", &GpuTraits::sm_count}, {"tile", {128, 64}}}
class ParameterDeclaration {
 public:
  ParameterDeclaration(std::string name) : name_(std::move(name)) {}
  ParameterDeclaration(const char* name) : name_(name) {}

  /// `value` is a parameter's value, or a member of `GpuTraits`.
  template <class T>
  ParameterDeclaration(std::string name, const T& value) : name_(std::move(name)) {
    if constexpr (std::is_member_object_pointer_v<T>) {
      trait_ = value;
    } else if constexpr (std::is_enum_v<T> && !std::same_as<T, DType>) {
      defaults_.emplace_back(static_cast<std::underlying_type_t<T>>(value));
    } else {
      defaults_.emplace_back(value);
    }
  }

  /// For a parameter that your code chooses at each call. A call by name gets the first value; a manifest warms all.
  ParameterDeclaration(std::string name, std::vector<ParameterValue> values)
      : name_(std::move(name)), defaults_(std::move(values)) {}

  /// Its default is the value of the earlier parameter `other`.
  ParameterDeclaration like(std::string other) && {
    like_ = std::move(other);
    return std::move(*this);
  }

  /// An enum's numbers, from 0 up, may also be given by these names.
  ParameterDeclaration with_names(std::vector<std::string> names) && {
    value_names_ = std::move(names);
    return std::move(*this);
  }

  /// Where the parameter `flag` is true, a value given by name is rounded up to one of the ascending `buckets`, or down
  /// to the last. Omitted there, it is the last, and a manifest warms all.
  ParameterDeclaration in_buckets_if(std::string flag, std::vector<int> buckets) && {
    flag_ = std::move(flag);
    buckets_ = std::move(buckets);
    return std::move(*this);
  }

  /// For an integer that changes only speed and rounding: a launch in a green context takes the code for a value that
  /// suits the context.
  ParameterDeclaration limited_by(ContextLimit limit) && {
    limit_ = limit;
    return std::move(*this);
  }

 private:
  friend class detail::ParameterList;
  std::string name_;
  std::vector<ParameterValue> defaults_;
  int GpuTraits::*trait_ = nullptr;
  std::string like_;
  std::vector<std::string> value_names_;
  std::string flag_;
  std::vector<int> buckets_;
  ContextLimit limit_ = ContextLimit::none;
};

namespace detail {

inline constexpr std::size_t max_shape_parameters = 64;

/// A parameter of any type, which borrows its text. A kernel function's signature is kept as one example of each.
struct Parameter {
  enum class Kind : std::uint8_t { number, dtype, text };
  Kind kind = Kind::number;
  DType type = DType::i32;  ///< Of a number.
  std::uint64_t bits = 0;
  std::string_view text;
};

template <class T>
Parameter to_parameter(const T& value) {
  if constexpr (std::same_as<T, DType>) {
    return {Parameter::Kind::dtype, {}, static_cast<std::uint64_t>(value), {}};
  } else if constexpr (std::is_enum_v<T>) {
    return to_parameter(static_cast<std::underlying_type_t<T>>(value));
  } else if constexpr (std::convertible_to<T, Number>) {
    const Number number = value;
    return {Parameter::Kind::number, number.dtype(), number.bits(), {}};
  } else if constexpr (std::same_as<T, ParameterValue>) {
    return std::visit([](const auto& held) { return to_parameter(held); }, value);
  } else {
    static_assert(std::convertible_to<const T&, std::string_view>,
                  "a shape parameter is an integer, a float, a bool, an enum, a string or a DType");
    return {Parameter::Kind::text, {}, 0, value};
  }
}

template <class T>
Parameter example_of() {
  if constexpr (std::convertible_to<T, std::string_view>) {
    return to_parameter("");
  } else {
    return to_parameter(T{});
  }
}

/// `parameter` has been converted to `T`'s type, and its text ends in a null character.
template <class T>
T from_parameter(const Parameter& parameter) {
  if constexpr (std::floating_point<T>) {
    return std::bit_cast<T>(static_cast<FloatBits<T>>(parameter.bits));
  } else if constexpr (std::integral<T> || std::is_enum_v<T>) {
    return static_cast<T>(parameter.bits);
  } else if constexpr (std::is_pointer_v<T>) {
    return parameter.text.data();
  } else {
    return T(parameter.text);
  }
}

}  // namespace detail
}  // namespace tilejit
