#pragma once
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "compiler/ir/effects.hpp"
#include "compiler/layout/shared_layout.hpp"
#include "compiler/thread/module.hpp"
#include "runtime/artifact/variant.hpp"
#include "target/target.hpp"

namespace tilejit::passes {

using thread::Remark;

/// What rules out a faster lowering. False if nothing does.
struct Obstacle {
  std::string reason;
  std::string remedy;
  explicit operator bool() const { return !reason.empty(); }
};

/// A group is a set of warps that run one body: a role, a producer, or all the threads of a kernel without either.
/// Teams are copies of a group.
struct Group {
  std::string role;          ///< Its name, if the user gave the kernel roles.
  bool is_producer = false;  ///< It feeds another group's rings. If it is one warp, only its first thread runs.
  bool is_early = false;     ///< A producer that reads only settled tensors, and so doesn't wait for the last kernel.
  int first_thread = 0;
  int barrier = 0;    ///< The named barrier that joins its threads. Each further team has the next.
  int registers = 0;  ///< For each thread, after setmaxnreg; or 0 if the block keeps those that it starts with.
};

/// Whom a channel joins.
struct Wiring {
  struct Reader {
    int first_thread;
    int threads;
  };
  int writer_threads = 0;
  std::vector<Reader> readers;
  int first_barrier = 0;  ///< If it uses named barriers.

  int reader_threads() const {
    return std::transform_reduce(readers.begin(), readers.end(), 0, std::plus(), std::mem_fn(&Reader::threads));
  }
};

/// What all the groups of a block agree on.
struct ThreadBlock {
  int roles = 1;
  int threads = 0;           ///< Of all the roles and teams; the producers come after them.
  int consumer_threads = 0;  ///< Those of them that share the registers which a loading warpgroup leaves.
  ir::BufferSet exchanged;   ///< Shared tiles that several roles touch, and such globals if one writes them.
  bool shares_sm = false;    ///< It keeps to half of an SM's registers, so that the next kernel's block can start.
  int roles_own_maps = 0;    ///< The tensor maps of the TMA loads that roles issue themselves.
  std::map<ir::Channel, Wiring> wiring;

  /// How many tensor maps each role may use.
  int maps_for_stores() const { return max_tensor_maps / 2 / roles; }
  int maps_for_producer() const { return (max_tensor_maps / 2 - roles_own_maps) / roles; }
};

/// What the scheduler expects of a loop that it has ordered.
struct LoopEstimate {
  Location where;
  int cycles = 0;              ///< 0 if it has no estimate.
  bool is_order_free = false;  ///< Only dependences bound the search, and nothing else of the written order.
  ir::Block late;              ///< The statements that run an iteration behind.
};

/// One group, as a kernel of its own, and the decisions made about it so far. The maps are for look-up: their order
/// depends on addresses.
struct Schedule {
  Target target;
  std::map<ir::Buffer, ViewClass> views;
  ir::Var block_index;
  ir::Var block_count;
  ir::Var round;  ///< Numbers a persistent block's tiles; its loop ends the body.
  ir::Var team;   ///< Set if the block has several.

  bool precedes_early_start = false;  ///< The function's next kernel may start before this one ends.
  ir::BufferSet settled;              ///< In a kernel that starts early, the globals that nothing is still writing.

  Group group;
  ThreadBlock block;
  ir::Kernel kernel;                  ///< With the group's threads and body.
  std::vector<ir::Channel> channels;  ///< The opened ones that it writes or reads.

  std::map<ir::Buffer, layout::FragmentLayout> fragment_layouts;
  ir::BufferSet solo_fragments;  ///< Each warpgroup has room for all of these, but only the first computes them.
  ir::BufferSet left_operands;   ///< Fragments that their GEMMs take as the left operand, whichever side they stand on.
  ir::BufferSet loaded_ahead;    ///< Fragments that are filled an iteration before their use.
  std::map<ir::Buffer, int> widest_panels;  ///< In bytes, for the shared tiles that a GEMM needs in narrow ones.
  std::map<ir::Buffer, layout::SharedLayout> shared_layouts;
  std::map<ir::Buffer, std::int64_t> shared_offsets;
  ir::BufferSet team_tiles;                  ///< Those of which each team has its own,
  int team_bytes = 0;                        ///< this far apart.
  std::int64_t shared_bytes = 0;             ///< Of the whole block.
  std::int64_t held_bytes = 0;               ///< Of one slot of each tile that `Allowance::held_slots` is for.
  std::vector<LoopEstimate> loop_estimates;  ///< In program order.
  std::vector<Remark> remarks;
  std::vector<Remark> asides;  ///< The same, but too common to be told unasked: only an explanation has them.

  /// Whether no second block like it fits in an SM's shared memory.
  bool fills_sm() const { return 2 * shared_bytes > target.shared_bytes; }
};

/// What the role writes, or another role may.
inline ir::BufferSet changing_buffers(const Schedule& schedule) {
  ir::BufferSet changing = ir::effects_of(schedule.kernel.body).writes;
  for (const ir::Buffer& buffer : schedule.block.exchanged) changing.insert(buffer);
  return changing;
}

/// Whether two reads of an element may differ. Only a tensor outside `changing_buffers` is sure to keep its values.
inline bool may_change(const ir::Buffer& buffer, const ir::BufferSet& changing) {
  return buffer->space != ir::Space::global || changing.contains(buffer);
}

}  // namespace tilejit::passes
