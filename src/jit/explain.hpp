#pragma once
#include "inspect/explain/report.hpp"
#include "jit/traced_specialization.hpp"

namespace tilejit::detail {

/// Throws where launches run code from a bundle, unless it is provably what this compiler makes.
explain::Report report_on(const Specialization& code, std::span<const ViewClass> variant, const Target& target);

}  // namespace tilejit::detail
