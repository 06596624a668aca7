// From the C interface's values to C++'s.
#pragma once
#include <tilejit/tilejit.h>

#include <tilejit/jit.hpp>
#include <vector>

#include "base/error.hpp"

namespace tilejit::capi {

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail("{} is a null pointer.", what);
  return pointer;
}

// An error says which value is at fault, counting from 1.
std::vector<ParameterValue> to_parameters(const tilejit_value* values, std::size_t count);
std::vector<Argument> to_arguments(const tilejit_value* values, std::size_t count);

}  // namespace tilejit::capi
