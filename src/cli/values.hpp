// From the words of a command line or a manifest to kernels, targets and parameter values. Each throws for a bad word.
#pragma once
#include <cstdint>
#include <string_view>
#include <tilejit/jit.hpp>

#include "runtime/launch/parameter_list.hpp"
#include "target/target.hpp"

namespace tilejit::cli {

Jit read_kernel(std::string_view name);

/// In any case, and "sm90a" too.
Target read_target(std::string_view text);

/// In any case, and as other libraries spell it: "BF16", "bfloat16", "torch.bfloat16".
DType read_dtype(std::string_view text);

/// "4096", "4096.0" or "4.096e3".
std::int64_t read_integer(std::string_view text, std::int64_t least, std::int64_t most);

bool read_boolean(std::string_view text);

/// A value in the type of parameter `index`.
ParameterValue read_value(const detail::ParameterList& parameters, std::size_t index, std::string_view text);

}  // namespace tilejit::cli
