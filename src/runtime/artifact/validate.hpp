#pragma once
#include "runtime/artifact/artifact.hpp"

namespace tilejit {

/// Throws unless every number in an artifact that was read from a file is in range, so that binding and launching it
/// stay within their arrays. What the cubin does is taken on trust.
void validate(const Artifact& artifact);

}  // namespace tilejit
