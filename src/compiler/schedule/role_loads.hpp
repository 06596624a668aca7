// Which of a role's own copies into tiles that other roles read are TMA loads.
#pragma once
#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

/// For each such copy, the channel whose mbarrier counts its bytes. The pointers lead into the roles' bodies.
using RoleLoads = std::map<const ir::AsyncCopy*, ir::Channel>;

/// Nobody waits for such a load but the channel's readers. So a copy from a tensor that no role writes becomes one if:
///  1. it stands in the block of a commit: after the acquire, or for an event after the last meeting with another role;
///  2. from there to the commit, the role touches the tile only by such copies, into disjoint parts;
///  3. for an event, the role never touches the tile otherwise, and the only other role that does is the event's
///  reader,
///     with no other event between its wait and the touch.
/// The roles get a remark for each other copy into a tile that they share.
RoleLoads plan_role_loads(std::vector<Schedule>& roles);

}  // namespace tilejit::passes
