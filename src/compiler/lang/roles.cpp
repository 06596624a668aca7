#include "compiler/lang/roles.hpp"

#include <map>

#include "compiler/ir/walk.hpp"
#include "compiler/lang/control.hpp"
#include "compiler/lang/limits.hpp"
#include "compiler/lang/tracer.hpp"

namespace tilejit::lang {
namespace {

Tracer& tracer_for(std::string_view what, const ir::Event& event, Location where) {
  Tracer& tracer = Tracer::current(where);
  tracer.require_block_level(what, where);
  tracer.check_visible(event, where);
  if (tracer.enclosing(ScopeKind::role) == nullptr) {
    fail_at(where, "{} must stand inside a Role. Outside roles, the compiler orders all statements.", what);
  }
  return tracer;
}

/// The first `set` or `wait` of an event.
struct End {
  const ir::Role* role = nullptr;
  Location where;
};

struct Ends {
  ir::Event event;
  End set;
  End wait;
};

void check_events(const ir::Block& body) {
  std::map<int, Ends> events;
  const ir::Role* role = nullptr;
  ir::for_each_stmt(body, [&](const ir::Stmt& stmt) {
    if (stmt.as<ir::Role>()) role = stmt.as<ir::Role>();
    const ir::Event event = ir::event_of(stmt);
    if (!event) return;
    Ends& ends = events.try_emplace(event->number, Ends{event}).first->second;
    const bool sets = stmt.as<ir::SetEvent>() != nullptr;
    End& end = sets ? ends.set : ends.wait;
    if (end.role == nullptr) end = {role, stmt.where()};
    if (end.role != role) {
      fail_at(stmt.where(), "the role {} {} {} too, at {}. An event joins two roles; declare one for each pair.",
              end.role->name, sets ? "sets" : "waits for", event->name, to_string(end.where));
    }
  });
  for (const auto& [number, ends] : events) {
    const auto& [event, set, wait] = ends;
    if (set.role == nullptr)
      fail_at(wait.where, "deadlock: no role sets {}. Add a set, or remove this wait.", event->name);
    if (wait.role == nullptr)
      fail_at(set.where, "race: no role waits for {}. Add a wait, or remove this set.", event->name);
    if (set.role == wait.role) {
      fail_at(wait.where, "the role {} both sets and waits for {}. An event leads from one role to another.",
              set.role->name, event->name);
    }
  }
}

/// Each role computes the common values for itself, while the others already run.
void check_common_values(const ir::Block& body) {
  const ir::BufferSet written = ir::effects_of(body).writes;
  for (const ir::Stmt& stmt : body) {
    if (!stmt.as<ir::Let>()) continue;
    for (const ir::Buffer& buffer : ir::effects_of(stmt).reads) {
      if (!written.contains(buffer)) continue;
      fail_at(stmt.where(), "{} is read outside the roles, and a role writes it. Read it inside a Role.", buffer->name);
    }
  }
}

}  // namespace

void finish_roles(const Scope& scope, int event_count, ir::Kernel& kernel) {
  if (std::ranges::none_of(scope.steps, [](const Step& step) { return step.stmt.as<ir::Role>() != nullptr; })) return;
  kernel.threads = 0;
  int barriers = event_count;
  for (const Step& step : scope.steps) {
    const auto* role = step.stmt.as<ir::Role>();
    const Location& where = step.stmt.where();
    if (role == nullptr)
      fail_at(where, "this kernel has roles, so all of its work must stand in them. Move this into one.");
    kernel.threads += role->threads;
    if (kernel.threads > max_threads) {
      fail_at(where, "the roles come to {} threads, and a block has up to {}. Give them fewer.", kernel.threads,
              max_threads);
    }
    if (++barriers > max_roles_and_events) {
      fail_at(where, "this kernel has more than {} roles and events together. Use fewer.", max_roles_and_events);
    }
  }
  std::ranges::stable_partition(kernel.body, [](const ir::Stmt& stmt) { return stmt.as<ir::Let>() != nullptr; });
  check_common_values(kernel.body);
  check_events(kernel.body);
}

void Role(std::string_view name, RoleOptions options, const std::function<void()>& body, Location where) {
  Tracer& tracer = Tracer::current(where);
  tracer.require_kernel("a Role", where);
  if (const Scope& outer = tracer.scope();
      outer.kind != ScopeKind::kernel || tracer.program().kernels.back().persistent) {
    fail_at(where,
            "a Role can't stand inside the {} at {}. Put it directly in a Kernel, with loops and branches inside it.",
            outer.keyword, to_string(outer.where));
  }
  check_threads("Role", options.threads, where);
  detail::Trip trip(
      tracer.open(ir::Role{tracer.name_or_next(name, "role"), options.threads},
                  {.kind = ScopeKind::role, .keyword = "Role", .where = where, .threads = options.threads}));
  if (body) body();
  ++trip;
}

Event::Event(std::string_view name, Location where) {
  Tracer& tracer = Tracer::current(where);
  if (tracer.scope().kind != ScopeKind::kernel)
    fail_at(where, "an Event must be declared directly in a Kernel, before its roles.");
  event_ = tracer.declare_event(name, where);
}

void set(const Event& event, Location where) {
  tracer_for("set", Access::event(event), where).emit(ir::SetEvent{Access::event(event)}, where);
}

void wait(const Event& event, Location where) {
  tracer_for("wait", Access::event(event), where).emit(ir::WaitEvent{Access::event(event)}, where);
}

}  // namespace tilejit::lang
