#pragma once
#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

/// The tensors that the block may touch after it has written them. TMA can't write those, since it is outside the order
/// that barriers give. Atomic additions commute, so they don't count against each other.
ir::BufferSet revisited_tensors(const ir::Block& block);

}  // namespace tilejit::passes
