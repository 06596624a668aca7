// Numbers that a caller passes for a `Scalar` or a shape parameter, or writes in a kernel.
#pragma once
#include <optional>
#include <string>

#include "base/dtype.hpp"

namespace tilejit {

/// `value` as a `to`. A float may round it, but not overflow; an integer or a boolean must hold it exactly.
std::optional<Bits> fit_number(Bits value, DType from, DType to);

std::string number_text(Bits value, DType dtype);

}  // namespace tilejit
