// From the C interface's values to C++'s.
#pragma once
#include <tilejit/c_bridge.hpp>
#include <tilejit/portable_function.hpp>
#include <vector>

namespace tilejit::detail {

// An error names the argument at fault, or numbers the parameter from 1.
std::vector<ParameterValue> to_parameter_values(const tilejit_value* values, std::size_t count);
std::vector<Argument> to_arguments(const PortableFunction& function, const tilejit_value* values, std::size_t count);

}  // namespace tilejit::detail
