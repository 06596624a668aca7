#pragma once
#include <optional>
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// Declares the argument `name`, if the call has it.
inline std::optional<T::Tensor> tensor_if(bool is_given, std::string_view name, const T::Extents& shape, DType dtype,
                                          const T::TensorOptions& options = {.exclusive = true}) {
  return is_given ? std::optional(T::Tensor(name, shape, dtype, options)) : std::nullopt;
}

}  // namespace tilejit::kernels
