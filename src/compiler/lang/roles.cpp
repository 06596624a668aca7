#include "compiler/lang/roles.hpp"

#include "compiler/lang/channel_rules.hpp"
#include "compiler/lang/control.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/limits.hpp"
#include "compiler/lang/tracer.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

template <class Operation>
void emit_on(std::string_view what, const ir::Channel& channel, Location where) {
  Tracer& tracer = Tracer::current(where);
  tracer.require_block_level(what, where);
  tracer.check_visible(channel, where);
  if (tracer.enclosing(ScopeKind::role) == nullptr) {
    fail_at(where, "{} must stand inside a Role. Outside roles, the compiler orders all statements.", what);
  }
  tracer.emit(Operation{channel}, where);
}

Tracer& tracer_to_declare(std::string_view what, Location where) {
  Tracer& tracer = Tracer::current(where);
  if (tracer.scope().kind != ScopeKind::kernel)
    fail_at(where, "{} must be declared directly in a Kernel, before its roles.", what);
  return tracer;
}

void add_tile(const Tracer& tracer, const ir::Buffer& tile, ir::ChannelNode& channel) {
  tracer.check_visible(tile, channel.where);
  if (tile->space != ir::Space::shared) {
    fail_at(channel.where, "Channel: {} is in registers, which roles don't share. Use alloc_shared.", describe(tile));
  }
  const auto require_not_in = [&](const ir::ChannelNode& other) {
    if (std::ranges::count(other.tiles, tile) == 0) return;
    fail_at(channel.where, "Channel: {} is in the channel {} already. Give each channel tiles of its own.",
            describe(tile), other.name);
  };
  for (const ir::Channel& other : tracer.channels()) require_not_in(*other);
  require_not_in(channel);
  channel.tiles.push_back(tile);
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

void finish_roles(const Scope& scope, const std::vector<ir::Channel>& channels, ir::Kernel& kernel) {
  if (std::ranges::none_of(scope.steps, [](const Step& step) { return step.stmt.as<ir::Role>() != nullptr; }))
    return check_channels(channels, kernel.body);
  if (kernel.teams > 1) {
    fail_at(kernel.where,
            "Persistent: teams is {}, but this kernel has roles. Leave it out, and write a Role for each.",
            kernel.teams);
  }
  kernel.threads = 0;
  auto barriers = std::ranges::count(channels, ir::ChannelKind::event, &ir::ChannelNode::kind);
  for (const Step& step : scope.steps) {
    const auto* role = step.stmt.as<ir::Role>();
    const Location& where = step.stmt.where();
    if (role == nullptr)
      fail_at(
          where,
          "this kernel has roles, so all of its work must stand in them. Move this into one, or a Return into each.");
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
  check_channels(channels, kernel.body);
}

void Role(std::string_view name, RoleOptions options, const std::function<void()>& body, Location where) {
  Tracer& tracer = Tracer::current(where);
  tracer.require_kernel("a Role", where);
  if (const Scope& outer = tracer.scope(); outer.kind != ScopeKind::kernel) {
    fail_at(where,
            "a Role can't stand inside the {} at {}. Put it directly in a Kernel, with loops and branches inside it.",
            outer.keyword, to_string(outer.where));
  }
  check_threads("Role", options.threads, where);
  detail::Iteration iteration(
      tracer.open(ir::Role{tracer.name_or_next(name, "role"), options.threads},
                  {.kind = ScopeKind::role, .keyword = "Role", .where = where, .threads = options.threads}));
  if (body) body();
  ++iteration;
}

Event::Event(std::string_view name, Location where) {
  Tracer& tracer = tracer_to_declare("an Event", where);
  event_ = tracer.declare(ir::ChannelNode{.name = tracer.name_or_next(name, "event"),
                                          .kind = ir::ChannelKind::event,
                                          .written_by_role = true,
                                          .where = where});
}

Channel::Channel(std::string_view name, const std::vector<Tile>& tiles, ChannelOptions options, Location where) {
  Tracer& tracer = tracer_to_declare("a Channel", where);
  if (options.slots < 1 || options.slots > max_slots)
    fail_at(where, "Channel: slots is {}, but it must be from 1 to {}.", options.slots, max_slots);
  ir::ChannelNode channel{
      .name = tracer.name_or_next(name, "channel"), .slots = options.slots, .written_by_role = true, .where = where};
  for (const Tile& tile : tiles) add_tile(tracer, storage_of(tracer, Access::buffer(tile), "Channel", where), channel);
  channel_ = tracer.declare(std::move(channel));
}

void set(const Event& event, Location where) { emit_on<ir::ChannelCommit>("set", Access::channel(event), where); }
void wait(const Event& event, Location where) { emit_on<ir::ChannelWait>("wait", Access::channel(event), where); }

void acquire(const Channel& channel, Location where) {
  emit_on<ir::ChannelAcquire>("acquire", Access::channel(channel), where);
}

void commit(const Channel& channel, Location where) {
  emit_on<ir::ChannelCommit>("commit", Access::channel(channel), where);
}

void wait(const Channel& channel, Location where) { emit_on<ir::ChannelWait>("wait", Access::channel(channel), where); }

void release(const Channel& channel, Location where) {
  emit_on<ir::ChannelRelease>("release", Access::channel(channel), where);
}

}  // namespace tilejit::lang
