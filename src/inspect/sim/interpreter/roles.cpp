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
  std::vector<std::string> names;
  for (const Body& body : bodies) names.push_back(body.name);
  for (const auto& [number, ring] : rings_) ring.check_drained(names);
}

Ring& Roles::ring(const ir::Channel& channel) {
  return rings_.try_emplace(channel->number, channel, std::bind_front(&Roles::await, this)).first->second;
}

void Roles::set(const ir::Channel& event, const Location& where) {
  Knowledge& knowledge = roles_[coroutines_.running()].knowledge;
  Signal& signal = signals_[event->number];
  if (knowledge[event->number] < signal.sets) fail_at(where, "{}", describe_surplus_set(event->name, signal.set_at));
  signal = {event, signal.sets + 1, true, where, knowledge};
}

void Roles::wait(const ir::Channel& event, const Location& where) {
  Role& role = roles_[coroutines_.running()];
  Signal& signal = signals_[event->number];
  await([&] { return signal.is_set; }, describe_unset_event(event->name), where);
  signal.is_set = false;
  for (const auto& [other, taken] : signal.published) role.knowledge[other] = std::max(role.knowledge[other], taken);
  role.knowledge[event->number] = signal.sets;
}

void Roles::await(const std::function<bool()>& is_ready, std::string lacks, const Location& where) {
  Role& role = roles_[coroutines_.running()];
  role.lacks = std::move(lacks);
  role.waits_at = where;
  if (!coroutines_.await(is_ready)) fail_deadlocked();
  role.lacks.clear();
}

void Roles::fail_deadlocked() const {
  std::string lines;
  for (const Role& role : roles_) {
    if (role.lacks.empty()) continue;
    lines += fmt::format("\n  the role {} waits at {}: {}", role.name, to_string(role.waits_at), role.lacks);
  }
  fail_at(roles_[coroutines_.running()].waits_at, "deadlock:{}", lines);
}

}  // namespace tilejit::sim
