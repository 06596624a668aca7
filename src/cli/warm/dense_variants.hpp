#pragma once
#include <vector>

#include "runtime/artifact/signature.hpp"
#include "runtime/artifact/variant.hpp"

namespace tilejit::cli {

/// The variants of dense, distinct, non-empty tensors at the start of their allocations, found by trying dynamic
/// extents: those can decide how rows are aligned, and whether a workspace is empty. The default comes first. Throws if
/// there are too many to compile unasked.
std::vector<Variant> dense_variants(const Signature& signature);

}  // namespace tilejit::cli
