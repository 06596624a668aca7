#pragma once
#include <map>

#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// For one thread to run before any role starts.
void initialise_channel(Context& context, const ir::Channel& channel);

/// One role's position in each ring. Slots and phases are running counters, since loops nest, branch and restart.
class ChannelCursors {
 public:
  /// Declares the counters that `body` needs.
  ChannelCursors(Context& context, const ir::Block& body);

  void load(const ir::ChannelLoad& load);
  void wait(const ir::ChannelWait& wait);
  void release(const ir::ChannelRelease& release);
  void skip(const ir::ChannelSkip& skip);

  /// Keeps a producer's block alive until the rest of the cluster has nothing left to send it.
  void drain();

 private:
  struct Cursor {
    Buffer slot;
    Buffer phase;
    Buffer oldest;  ///< The next slot to release.
  };

  Buffer declare_counter(std::string name, int start);
  void move_on(const ir::Channel& channel);
  /// Binds `slot` to the next one, waits on its barrier in `row`, and moves on.
  void take_next(const ir::Channel& channel, const Var& slot, int row);

  Context& context_;
  std::map<ir::Channel, Cursor> cursors_;
};

}  // namespace tilejit::lower
