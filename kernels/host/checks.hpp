// What every operation's host side needs.
#pragma once
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <string_view>
#include <tilejit/jit.hpp>

namespace tilejit::kernels {

/// As a parameter, stands for an extent that the kernel reads at launch: the fallback of `background`.
inline constexpr int any_extent = -1;

/// Throws "operation: what is value, but it must be rule." unless `holds`.
template <class Value>
void require(bool holds, std::string_view operation, std::string_view what, Value value, std::string_view rule) {
  if (holds) return;
  std::string message(operation);
  message.append(": ").append(what).append(" is ");
  if constexpr (std::same_as<Value, DType>) {
    message.append(name_of(value));
  } else {
    message.append(std::to_string(value));
  }
  throw Error(message.append(", but it must be ").append(rule).append("."));
}

inline void require_exactly_if(bool needed, std::string_view operation, std::string_view name,
                               const std::optional<TensorView>& argument, std::string_view when) {
  if (needed == argument.has_value()) return;
  std::string message(operation);
  message.append(": ").append(name).append(needed ? " is missing, but it is needed" : " is given, but it is only used");
  throw Error(message.append(" with ").append(when).append("."));
}

inline float checked_eps(std::string_view operation, float eps) {
  require(eps >= 0 && std::isfinite(eps), operation, "eps", eps, "finite and not negative");
  return eps;
}

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_wide_float(DType dtype) { return is_half(dtype) || dtype == DType::f32; }
constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }
constexpr bool is_index(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

/// An extent as a parameter. One that is too large stays so, and is refused by a check or by the launch.
constexpr int to_int(std::int64_t extent) {
  return static_cast<int>(std::min<std::int64_t>(extent, std::numeric_limits<int>::max()));
}

/// The launch checks the rest of its shape.
inline int extent_of(std::string_view operation, std::string_view name, const TensorView& view, int rank, int dim) {
  if (view.shape().size() != rank)
    require(false, operation, "the rank of " + std::string(name), view.shape().size(), std::to_string(rank));
  return to_int(view.shape()[dim]);
}

/// Appends those of the arguments that are there.
template <class... Values>
void add_present(std::vector<Argument>& all, const Values&... values) {
  const auto add = [&]<class Value>(const Value& value) {
    if constexpr (std::convertible_to<Value, Argument>) {
      all.emplace_back(value);
    } else if (value) {
      all.emplace_back(*value);
    }
  };
  (add(values), ...);
}

template <class... Values>
std::vector<Argument> present(const Values&... values) {
  std::vector<Argument> all;
  all.reserve(sizeof...(Values));
  add_present(all, values...);
  return all;
}

/// `tuned`, or `by_rule` where the caller has left it at 0.
constexpr int tuned_or(int tuned, int by_rule) { return tuned != 0 ? tuned : by_rule; }

}  // namespace tilejit::kernels
