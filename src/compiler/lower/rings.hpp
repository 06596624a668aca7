#pragma once
#include <map>

#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// For one thread to run before any role starts.
void initialise_ring(Context& context, const ir::Ring& ring);

/// One role's position in each ring. Slots and phases are running counters, since loops nest, branch and restart.
class RingCursors {
 public:
  /// Declares the counters that `body` needs.
  RingCursors(Context& context, const ir::Block& body);

  void load(const ir::RingLoad& load);
  void wait(const ir::RingWait& wait);
  void release(const ir::RingRelease& release);
  void skip(const ir::RingSkip& skip);

  /// Keeps a producer's block alive until the rest of the cluster has nothing left to send it.
  void drain();

 private:
  struct Cursor {
    Buffer slot;
    Buffer phase;
    Buffer oldest;  ///< The next slot to release.
  };

  Buffer declare_counter(std::string name, int start);
  void move_on(const ir::Ring& ring);
  /// Binds `slot` to the next one, waits on its barrier in `row`, and moves on.
  void take_next(const ir::Ring& ring, const Var& slot, int row);

  Context& context_;
  std::map<ir::Ring, Cursor> cursors_;
};

}  // namespace tilejit::lower
