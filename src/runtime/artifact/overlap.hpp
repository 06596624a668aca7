// Whether strided views share memory. The question is NP-hard, so views that interleave too irregularly to settle it
// quickly count as overlapping; slices and transposes of one array take a few steps. Nothing here allocates.
#pragma once
#include "runtime/artifact/signature.hpp"

namespace tilejit {

/// Whether the tensors have a byte in common.
bool overlap(const ParameterSpec& spec, const BoundArgument& view, const ParameterSpec& other_spec,
             const BoundArgument& other);

/// Whether two elements of a view that isn't empty have the same place.
bool overlaps_itself(const ParameterSpec& spec, const BoundArgument& view);

}  // namespace tilejit
