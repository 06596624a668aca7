#pragma once
#include "inspect/explain/findings.hpp"

namespace tilejit::explain {

/// For each loop that the scheduler ordered: an iteration as it finally runs, with its waits and barriers.
std::vector<Fact> steady_loops(const passes::Schedule& role);

}  // namespace tilejit::explain
