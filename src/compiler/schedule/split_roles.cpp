#include "compiler/analysis/sweeps.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// Whether the role does nothing but fill channels from tensors.
bool only_fills_channels(const Role& role) {
  const auto does_more = [](const Stmt& stmt) {
    const auto* copy = stmt.as<Copy>();
    if (copy) return copy->source.buffer->space != Space::global || copy->target.buffer->space != Space::shared;
    return stmt.as<Parallel>() ? !gathers_tile(stmt) : is_tile_operation(stmt);
  };
  return !any_stmt(role.body, does_more) &&
         any_stmt(role.body, [](const Stmt& stmt) { return stmt.as<ChannelAcquire>() != nullptr; });
}

/// A loading role takes a producer's place, unless the kernel may get producers too.
int consumer_threads_of(const Kernel& kernel) {
  const auto is_pipelined = [](const Stmt& stmt) { return stmt.as<For>() && stmt.as<For>()->stages > 0; };
  int loaders = 0;
  for (const Stmt& stmt : kernel.body) {
    if (const auto* role = stmt.as<Role>(); role && only_fills_channels(*role)) loaders += role->threads;
  }
  const bool replaces_producer =
      loaders <= layout::warpgroup_size && loaders < kernel.threads && !any_stmt(kernel.body, is_pipelined);
  return kernel.threads - (replaces_producer ? loaders : 0);
}

ThreadBlock block_of_roles(const Kernel& kernel) {
  ThreadBlock block{.roles = 0, .threads = kernel.threads, .consumer_threads = consumer_threads_of(kernel)};
  const Effects effects = effects_of(kernel.body);
  const BufferSet& written = effects.writes;
  // Without events, roles that only write a tensor must write different parts of it.
  const bool has_events = any_stmt(kernel.body, publishes_all);
  const auto can_carry_data = [&](const Buffer& buffer) {
    return buffer->space == Space::shared ||
           (written.contains(buffer) && (has_events || effects.reads.contains(buffer)));
  };
  BufferSet seen;
  for (const Stmt& stmt : kernel.body) {
    if (!stmt.as<Role>()) continue;
    ++block.roles;
    for (const Buffer& buffer : effects_of(stmt).touched) {
      if (seen.contains(buffer) && can_carry_data(buffer)) block.exchanged.insert(buffer);
      seen.insert(buffer);
    }
  }
  // One role may hand over what another writes, or take over what another reads.
  if (hand_overs_in(kernel.body)) {
    for (const Buffer& buffer : written) {
      if (buffer->space == Space::global) block.exchanged.insert(buffer);
    }
  }
  return block;
}

/// Whether a role that went on to a persistent block's next tile could disturb one that hasn't. Rings allow for that.
bool must_end_tile_together(const Schedule& role) {
  BufferSet in_rings;
  bool has_event = false;
  for_each_stmt(role.kernel.body, [&](const Stmt& stmt) {
    const Channel channel = channel_of(stmt);
    if (!channel) return;
    has_event |= channel->kind == ChannelKind::event;
    for (const Buffer& tile : channel->tiles) in_rings.insert(tile);
  });
  return has_event || std::ranges::any_of(effects_of(role.kernel.body).touched, [&](const Buffer& tile) {
           return tile->space == Space::shared && role.block.exchanged.contains(tile) && !in_rings.contains(tile);
         });
}

void end_tiles_together(std::vector<Schedule>& roles) {
  Barrier barrier;
  for (const Schedule& role : roles) barrier.roles_threads += must_end_tile_together(role) ? role.kernel.threads : 0;
  for (Schedule& role : roles) {
    if (must_end_tile_together(role)) role.kernel.body.emplace_back(barrier, role.kernel.where);
  }
}

}  // namespace

std::vector<Schedule> split_roles(const Schedule& kernel) {
  if (kernel.kernel.body.empty() || !kernel.kernel.body.back().as<Role>()) {
    std::vector<Schedule> whole{kernel};
    whole.front().block.threads = whole.front().block.consumer_threads = kernel.kernel.threads * kernel.kernel.teams;
    return whole;
  }

  const ThreadBlock block = block_of_roles(kernel.kernel);
  std::vector<Schedule> roles;
  Block common;
  int first_thread = 0;
  for (const Stmt& stmt : kernel.kernel.body) {
    const auto* role = stmt.as<Role>();
    if (!role) {
      common.push_back(stmt);
      continue;
    }
    roles.push_back(kernel);
    roles.back().group = {.role = role->name, .first_thread = first_thread};
    roles.back().block = block;
    first_thread += role->threads;

    Kernel& own = roles.back().kernel;
    own.threads = role->threads;
    own.body = common;
    own.body.insert(own.body.end(), role->body.begin(), role->body.end());
    const BufferSet touched = effects_of(stmt).touched;
    std::erase_if(own.annotations, [&](const Annotation& annotation) { return !touched.contains(annotation.tile); });
    // The roles must agree on which block they are.
    if (own.order == BlockOrder::automatic) own.order = BlockOrder::linear;
  }
  if (kernel.kernel.persistent) end_tiles_together(roles);
  return roles;
}

}  // namespace tilejit::passes
