// What may happen while a wgmma runs. The scheduler's estimate and the real waits both follow these rules.
#pragma once
#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

/// The buffer for whose sake the statement can't start while the GEMM runs, or null. `effects` are the statement's.
ir::Buffer awaited_buffer(const ir::Stmt& stmt, const ir::Effects& effects, const ir::TensorGemm& running);

/// Whether the GEMM may run on into the next iteration of a loop with this body. It may not if the loop writes an
/// operand: a cp.async pipeline frees its slots at a barrier, and ptxas serializes a wgmma whose fragment is written
/// again in a later iteration (C7513). Nor if
/// each iteration uses its sums, since ptxas would then serialize every wgmma (C7514).
bool may_outlast_iteration(const ir::TensorGemm& running, const ir::Block& loop);

/// Whether the slot may go back to the producer after its block has ended. The producer loads in order, so it must find
/// another slot free, or it would never get to what the consumers wait for.
bool may_outlast_block(const ir::ChannelRelease& release);

}  // namespace tilejit::passes
