#include "inspect/sim/interpreter/roles.hpp"

#include <algorithm>

#include "base/math.hpp"
#include "inspect/sim/event_faults.hpp"

namespace tilejit::sim {

void Roles::run(const std::vector<Body>& bodies) {
  roles_.clear();
  signals_.clear();
  for (const Body& body : bodies) roles_.push_back({body.name});
  coroutines_.run(count_of(bodies), [&](int number) { bodies[number].run(); });
  for (const auto& [number, signal] : signals_) {
    if (signal.is_set) fail_at(signal.set_at, "{}", describe_unheard_set(signal.event->name));
  }
}

void Roles::set(const ir::Event& event, const Location& where) {
  Knowledge& knowledge = roles_[coroutines_.running()].knowledge;
  Signal& signal = signals_[event->number];
  if (knowledge[event->number] < signal.sets) fail_at(where, "{}", describe_surplus_set(event->name, signal.set_at));
  signal = {event, signal.sets + 1, true, where, knowledge};
}

void Roles::wait(const ir::Event& event, const Location& where) {
  Role& role = roles_[coroutines_.running()];
  Signal& signal = signals_[event->number];
  role.awaited = event;
  role.waits_at = where;
  if (!coroutines_.await([&] { return signal.is_set; })) fail_deadlocked();
  role.awaited = nullptr;
  signal.is_set = false;
  for (const auto& [other, taken] : signal.published) role.knowledge[other] = std::max(role.knowledge[other], taken);
  role.knowledge[event->number] = signal.sets;
}

void Roles::fail_deadlocked() const {
  std::string lines;
  for (const Role& role : roles_) {
    if (!role.awaited) continue;
    lines += fmt::format("\n  the role {} waits at {}: {}", role.name, to_string(role.waits_at),
                         describe_unset_event(role.awaited->name));
  }
  fail_at(roles_[coroutines_.running()].waits_at, "deadlock:{}", lines);
}

}  // namespace tilejit::sim
