// Which copies are prefetched, and by what means.
#pragma once
#include <vector>

#include "compiler/passes/passes.hpp"

namespace tilejit::passes {

/// Copies in one block that together overwrite a shared tile. The pointers lead into the schedule's body.
struct Fill {
  std::vector<const ir::AsyncCopy*> copies;
  const ir::For* loop = nullptr;  ///< Null outside pipelined loops.
  int slots = 1;
  bool by_producer = false;      ///< By TMA, unless it gathers.
  bool is_early = false;         ///< By the producer that doesn't wait for the last kernel.
  std::vector<ir::Copy> shares;  ///< If the cluster loads the tile together, this block's part of each copy.

  const ir::Buffer& tile() const { return copies.front()->copy.target.buffer; }
  bool gathers() const { return std::ranges::any_of(copies, &ir::AsyncCopy::is_gather); }
  bool has(const ir::Stmt& stmt) const;
  /// What it takes to get to the copies from the start of the block and to issue them.
  ir::Block slice_of(const ir::Block& block) const;
};

/// A fill in a pipelined loop, or under branches in it, is prefetched if:
///  1. the iteration touches the tile only after the fill and under the same branches;
///  2. nothing reads what the loop leaves in the tile;
///  3. the loop writes nothing that the copies, their indices or their branches read, and no hand-over in it
///     could bring another block's writes to that.
/// A producer issues it if it gathers or the regions suit TMA, and 3 holds for the whole kernel. It may read only
/// globals, and variables that follow from them, which 3 then leaves out. With one stage it is prefetched only that
/// way, from the release of its single slot. Once there is a producer, it also takes the fills outside pipelined loops
/// that it can, with one slot each or `Allowance::held_slots`. A second producer takes a loop's fills that read only
/// settled tensors.
std::vector<Fill> plan_pipelines(Schedule& schedule, Allowance allowance);

/// Of a producer that gathers.
inline int gathering_threads(const Schedule& schedule) {
  return schedule.block.threads > layout::warpgroup_size ? layout::warpgroup_size : layout::warpgroup_size / 2;
}

}  // namespace tilejit::passes
