#pragma once
#include <map>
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

/// Where a role stands among the others of its block. A kernel without roles is the only role of its block.
struct Crew {
  std::string role;  ///< Its name, if the user gave the kernel roles.
  int first_thread = 0;
  int roles = 1;
  int threads = 0;          ///< Of all the roles and teams.
  ir::BufferSet exchanged;  ///< Shared tiles that several roles touch, and such globals if one writes them.
  std::map<ir::Event, int> event_threads;  ///< Of the two roles that each event joins.

  /// How many the role may use for loads, and again for stores.
  int tensor_maps() const { return max_tensor_maps / 2 / roles; }
};

/// One role, as a kernel of its own, and the decisions made about it so far. The maps are for look-up: their order
/// depends on addresses.
struct Schedule {
  Target target;
  std::map<ir::Buffer, ViewClass> views;
  ir::Var block_index;
  ir::Var block_count;
  ir::Var round;  ///< Numbers a persistent block's tiles; its loop ends the body.
  ir::Var team;   ///< Set if the block has several.

  bool precedes_early_start = false;  ///< The function's next kernel may start before this one ends.

  Crew crew;
  ir::Kernel kernel;   ///< With the role's threads and body.
  ir::Block producer;  ///< What one extra thread runs to feed the rings; empty if there are none.
  std::vector<ir::Channel> channels;

  std::map<ir::Buffer, layout::FragmentLayout> fragment_layouts;
  std::map<ir::Buffer, layout::SharedLayout> shared_layouts;
  std::map<ir::Buffer, std::int64_t> shared_offsets;
  ir::BufferSet team_tiles;       ///< Those of which each team has its own,
  int team_bytes = 0;             ///< this far apart.
  std::int64_t shared_bytes = 0;  ///< Those of earlier roles included.
  std::vector<Remark> remarks;
  std::vector<Remark> asides;  ///< The same, but too common to be told unasked: only an explanation has them.
};

}  // namespace tilejit::passes
