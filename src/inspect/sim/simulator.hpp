#pragma once
#include <cstdint>

#include "compiler/thread/module.hpp"
#include "runtime/artifact/signature.hpp"

namespace tilejit::sim {

/// Runs lowered kernels on host memory, thread by thread, in an order that `seed` decides. Throws at the first fault.
void simulate(const thread::Module& module, const Signature& signature, const BoundCall& call, std::uint64_t seed = 0);

}  // namespace tilejit::sim
