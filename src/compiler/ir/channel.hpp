// Channels, through which groups of warps hand each other work, and the four statements on them. The writer acquires a
// slot and commits it; each reader waits for it and releases it. Slots go round in order.
#pragma once
#include <memory>
#include <string>
#include <vector>

#include "compiler/ir/expr.hpp"
#include "compiler/ir/operands.hpp"

namespace tilejit::ir {

enum class ChannelKind : std::uint8_t {
  ring,   ///< Its slots hold tiles, or nothing. It orders only the accesses to those tiles.
  event,  ///< Has one reader and no release. A commit publishes all that the writer has done.
  turn,   ///< Leads from each team or warpgroup of a group to the next, and has no release. It orders no memory.
};

struct ChannelNode {
  std::string name;
  int slots = 0;
  std::vector<Buffer> tiles;  ///< Once the channel has been opened, each one's first dimension is the slot.
  ChannelKind kind = ChannelKind::ring;
  /// A role may wait for anything between its slots, so such a channel's releases stay where the user put them.
  bool written_by_role = false;
  int number = 0;  ///< Among those that the user declared in its kernel.
  Location where;

  // Set by the pass that opens it.
  Buffer barriers;                 ///< u64 [2, slots]: full, then empty. Null if it uses named barriers.
  bool loaded_by_tma = false;      ///< A slot is full only once the bytes that its acquire expects have landed.
  bool filled_by_threads = false;  ///< A slot is full only once every warp of the writer has committed it.
  bool gathered = false;           ///< A slot is full only once every thread of the writer has seen its cp.async land.
  bool generic_access = false;     ///< Readers touch what TMA loads with something other than wgmma.
  bool writer_fences = false;  ///< They only read it so, and the one thread that loads it again fences for them all.
  /// The tiles of which each block of the cluster loads a share for all. If there are any, a slot is free once every
  /// block has released it.
  std::vector<Buffer> multicast;

  /// The tiles show another slot's contents from here on. The passes need telling only of the user's own statements.
  void visit_changed_tiles(const auto& visit) const {
    if (!written_by_role) return;
    for (const Buffer& tile : tiles) visit(tile, Use::write);
  }
};
using Channel = std::shared_ptr<const ChannelNode>;

/// The writer waits for the next free slot.
struct ChannelAcquire {
  Channel channel;
  Var slot;       ///< Bound for the rest of the block, once the channel has been opened.
  int bytes = 0;  ///< What TMA will bring to the slot.

  static void operands(auto& self, const auto& visit) {
    self.channel->visit_changed_tiles(visit);
    visit(self.slot);
  }
};

/// The writer hands its slot to the readers.
struct ChannelCommit {
  Channel channel;
  bool proxy_fence = false;  ///< Set by the passes: first makes each thread's shared writes visible to wgmma and TMA.

  static void operands(auto& self, const auto& visit) { self.channel->visit_changed_tiles(visit); }
};

/// A reader waits for the next full slot.
struct ChannelWait {
  Channel channel;
  Var slot;  ///< Of a ring that has been opened: bound for the rest of the block.

  static void operands(auto& self, const auto& visit) {
    self.channel->visit_changed_tiles(visit);
    visit(self.slot);
  }
};

/// A reader hands back the oldest slot that it holds.
struct ChannelRelease {
  Channel channel;
  bool late = false;  ///< Set by the scheduler: the slot is that of the iteration before.

  static void operands(auto& self, const auto& visit) {
    for (const Buffer& tile : self.channel->tiles) visit(tile, Use::read);
  }
};

}  // namespace tilejit::ir
