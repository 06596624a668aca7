// Channels on mbarriers or on named barriers.
#pragma once
#include <map>

#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// Initialises a channel's mbarriers. For one thread to run before any group starts.
void initialise_channel(Context& context, const ir::Channel& channel);

/// The mbarrier on which a slot's readers wait.
thread::Address full_barrier(Context& context, const ir::Channel& channel, const Expr& slot);

void lower_bulk_load(Context& context, const ir::BulkLoad& load);

/// One group's end of each of its channels. Slots and phases are running counters, since loops nest, branch and
/// restart.
class ChannelCursors {
 public:
  /// Declares the counters that `body` needs, and frees the slots that named barriers guard.
  ChannelCursors(Context& context, const ir::Block& body);

  void lower(const ir::ChannelAcquire& acquire);
  void lower(const ir::ChannelCommit& commit);
  void lower(const ir::ChannelWait& wait);
  void lower(const ir::ChannelRelease& release);
  void lower(const ir::ChannelSkip& skip);

  /// Rings that this group reads one slot of in each iteration of the loop, and nowhere else. They have equally many
  /// slots, so each iteration finds them all at the same one.
  std::vector<ir::Channel> rings_in_step(const ir::For& loop) const;
  Expr next_slot(const ir::Channel& ring) const;
  /// Restates the counters of such rings, where `slot` is known to be the next, so that they fold into constants.
  void restate(const std::vector<ir::Channel>& rings, const Expr& slot);

  /// Takes the last arrivals, so that none is left on a named barrier or sent to a block that has exited.
  void drain();

 private:
  /// A counter that the channel doesn't need is null.
  struct Cursor {
    bool writes = false;
    int operations = 0;  ///< The group's statements on the channel.
    Buffer slot;
    Buffer phase;
    Buffer oldest;  ///< The next slot to commit or release.
  };

  void start(const ir::Channel& channel, bool writes);
  Buffer declare_counter(std::string name, int start);
  void move_on(const ir::Channel& channel);
  /// Binds `slot`, if there is one, to the next slot. Waits on its mbarrier in `row` where `waits` holds, and moves on.
  void take_next(const ir::Channel& channel, const Var& slot, int row, const Expr& waits);
  /// Each warp arrives on the oldest slot's mbarrier in `row`.
  void hand_on(const ir::Channel& channel, int row);

  Context& context_;
  std::map<ir::Channel, Cursor> cursors_;
};

}  // namespace tilejit::lower
