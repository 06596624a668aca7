#include <set>

#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

Crew crew_of(const Kernel& kernel) {
  Crew crew{.roles = 0, .threads = kernel.threads};
  const BufferSet written = effects_of(kernel.body).writes;
  BufferSet seen;
  for (const Stmt& stmt : kernel.body) {
    const auto* role = stmt.as<Role>();
    if (!role) continue;
    ++crew.roles;
    for (const Buffer& buffer : effects_of(stmt).touched) {
      if (seen.contains(buffer) && (buffer->space == Space::shared || written.contains(buffer)))
        crew.exchanged.insert(buffer);
      seen.insert(buffer);
    }
    std::set<Event> events;
    for_each_stmt(role->body, [&](const Stmt& inner) {
      const Event event = event_of(inner);
      if (event && events.insert(event).second) crew.event_threads[event] += role->threads;
    });
  }
  // One role may hand over what another writes, or take over what another reads.
  if (crew.roles > 0 && hand_overs_in(kernel.body)) {
    for (const Buffer& buffer : written) {
      if (buffer->space == Space::global) crew.exchanged.insert(buffer);
    }
  }
  return crew;
}

}  // namespace

std::vector<Schedule> split_roles(const Schedule& kernel) {
  Crew crew = crew_of(kernel.kernel);
  if (crew.roles == 0) {
    std::vector<Schedule> whole{kernel};
    whole.front().crew.threads = crew.threads * kernel.kernel.teams;
    return whole;
  }

  std::vector<Schedule> roles;
  Block common;
  for (const Stmt& stmt : kernel.kernel.body) {
    const auto* role = stmt.as<Role>();
    if (!role) {
      common.push_back(stmt);
      continue;
    }
    crew.role = role->name;
    roles.push_back(kernel);
    roles.back().crew = crew;
    crew.first_thread += role->threads;

    Kernel& own = roles.back().kernel;
    own.threads = role->threads;
    own.body = common;
    own.body.insert(own.body.end(), role->body.begin(), role->body.end());
    const BufferSet touched = effects_of(stmt).touched;
    std::erase_if(own.annotations, [&](const Annotation& annotation) { return !touched.contains(annotation.tile); });
    // The roles must agree on which block they are.
    if (own.order == BlockOrder::automatic) own.order = BlockOrder::linear;
  }
  return roles;
}

}  // namespace tilejit::passes
