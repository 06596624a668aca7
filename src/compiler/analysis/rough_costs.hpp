// What one warpgroup spends on a statement. The figures only rank schedules: no result depends on them.
#pragma once
#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

/// From a wgmma's last step until its wait returns.
inline constexpr int wgmma_latency = 60;

/// For a wgmma, the tensor cores' cycles. For any other statement, the warpgroup's own.
int rough_cycles(const ir::Stmt& stmt, const Schedule& schedule);

/// A thread's registers for a fragment; 0 for any other buffer.
int registers_for(const ir::Buffer& buffer, const Schedule& schedule);

/// The most that a thread's live fragments may take, leaving some for addresses and indices.
int fragment_budget(const Schedule& schedule);

}  // namespace tilejit::passes
