#include "base/math.hpp"
#include "compiler/analysis/named_barriers.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/schedule/role_loads.hpp"
#include "compiler/schedule/slots.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// One of the user's channels, and the roles at its ends.
struct ChannelEnds {
  Channel traced;
  Schedule* writer = nullptr;
  std::vector<Schedule*> readers;
};

/// In the order of their declarations.
std::map<int, ChannelEnds> find_channels(std::vector<Schedule>& roles) {
  std::map<int, ChannelEnds> found;
  for (Schedule& role : roles) {
    for_each_stmt(role.kernel.body, [&](const Stmt& stmt) {
      const Channel channel = channel_of(stmt);
      if (!channel) return;
      ChannelEnds& ends = found.try_emplace(channel->number, ChannelEnds{channel}).first->second;
      if (writes_channel(stmt)) {
        ends.writer = &role;
      } else if (std::ranges::count(ends.readers, &role) == 0) {
        ends.readers.push_back(&role);
      }
    });
  }
  return found;
}

/// Decides how each channel is filled, and on which kind of barrier.
class ChannelOpener {
 public:
  ChannelOpener(std::vector<Schedule>& roles, const RoleLoads& loads)
      : roles_(roles), loads_(loads), target_(roles.front().target) {}

  /// What becomes of each traced channel.
  std::map<Channel, Channel> open_all() {
    const std::map<int, ChannelEnds> channels = find_channels(roles_);
    // The tracer has left room for every event.
    spare_barriers_ = named_barrier_count - 1 - count_of(roles_);
    for (const auto& [number, ends] : channels) spare_barriers_ -= ends.traced->kind == ChannelKind::event ? 1 : 0;

    std::map<Channel, Channel> opened;
    for (const auto& [number, ends] : channels) {
      const Channel channel = opened[ends.traced] = std::make_shared<const ChannelNode>(open(ends));
      ends.writer->channels.push_back(channel);
      for (Schedule* reader : ends.readers) reader->channels.push_back(channel);
      share_buffers(*ends.traced, *channel, *ends.writer);
    }
    return opened;
  }

 private:
  ChannelNode open(const ChannelEnds& ends) {
    ChannelNode channel = *ends.traced;
    for (const auto& [load, into] : loads_)
      (load->is_gather() ? channel.gathered : channel.loaded_by_tma) |= into == ends.traced;
    channel.filled_by_threads = (!channel.loaded_by_tma && !channel.gathered) || channel.kind == ChannelKind::event;
    for (Buffer& tile : channel.tiles) {
      for_each_operation(ends.writer->kernel.body, [&](const Stmt& stmt) {
        channel.filled_by_threads |=
            !channel_of(stmt) && !loads_.contains(stmt.as<AsyncCopy>()) && effects_of(stmt).touched.contains(tile);
      });
      for (const Schedule* reader : ends.readers)
        channel.generic_access |= channel.loaded_by_tma && has_generic_access(reader->kernel.body, tile);
      tile = make_slots(tile, channel.slots, *ends.writer);
    }
    if (!takes_named_barriers(channel, count_of(ends.readers))) {
      channel.slots = std::max(channel.slots, 1);
      add_mbarriers(channel, *ends.writer);
    }
    return channel;
  }

  /// They suit a bare signal best: no shared memory, no polling, and no counters. But a block has few.
  bool takes_named_barriers(const ChannelNode& channel, int readers) {
    if (channel.kind == ChannelKind::event) return !channel.loaded_by_tma;
    if (target_.has(Feature::tma) && (channel.slots > 1 || !channel.tiles.empty())) return false;
    const int needed = named_barriers_of_ring(channel.slots, readers);
    if (needed <= spare_barriers_) {
      spare_barriers_ -= needed;
      return true;
    }
    if (target_.has_clusters()) return false;  // mbarrier.try_wait came with them
    fail_at(channel.where,
            "on {} the channel {} needs {} of a block's named barriers, one for each slot and each of its {} roles, "
            "and {} are left. Use fewer slots, channels, events or roles, or compile for sm_90 or later.",
            target_.name, channel.name, needed, readers + 1, spare_barriers_);
  }

  /// Puts the channel's slots and mbarriers among the exchanged buffers, in place of the traced tiles.
  void share_buffers(const ChannelNode& traced, const ChannelNode& channel, const Schedule& writer) const {
    BufferSet exchanged;
    for (const Buffer& buffer : writer.block.exchanged) {
      if (std::ranges::count(traced.tiles, buffer) == 0) exchanged.insert(buffer);
    }
    std::vector<Buffer> added = channel.tiles;
    if (channel.barriers) added.push_back(channel.barriers);
    for (const Buffer& buffer : added) {
      exchanged.insert(buffer);
      for (Schedule& role : roles_) role.shared_layouts.emplace(buffer, writer.shared_layouts.at(buffer));
    }
    for (Schedule& role : roles_) role.block.exchanged = exchanged;
  }

  std::vector<Schedule>& roles_;
  const RoleLoads& loads_;
  const Target& target_;
  int spare_barriers_ = 0;
};

/// Points a role's statements at the opened channels, and at the slots that it holds.
class SlotBinder {
 public:
  SlotBinder(const std::map<Channel, Channel>& opened, const RoleLoads& loads) : opened_(opened), loads_(loads) {}

  Block bind(const Block& block) {
    Block out;
    Acquires acquires;
    for (const Stmt& stmt : block) {
      if (channel_of(stmt)) {
        bind_operation(stmt, acquires, out);
      } else if (const auto load = loads_.find(stmt.as<AsyncCopy>());
                 load != loads_.end() && load->first->is_gather()) {
        AsyncCopy gather = *load->first;
        gather.is_prefetched = true;
        gather.channel = opened_.at(load->second);
        gather.slot = ref(out[acquires.at(gather.channel)].as<ChannelAcquire>()->slot);
        out.push_back(in_held_slots({std::move(gather), stmt.where()}));
      } else if (load != loads_.end()) {
        const Copy& copy = load->first->copy;
        const Channel& channel = opened_.at(load->second);
        Stmt& acquire = out[acquire_of(channel, stmt.where(), acquires, out)];
        ChannelAcquire expecting = *acquire.as<ChannelAcquire>();
        expecting.bytes += loaded_bytes(copy);
        acquire = {expecting, acquire.where()};
        const Expr slot = expecting.slot ? ref(expecting.slot) : integer(0);
        out.push_back(in_held_slots({BulkLoad{copy, channel, slot}, stmt.where()}));
      } else {
        const auto bind_nested = [&](const Block& nested) { return bind(nested); };
        out.push_back(in_held_slots(stmt.as<Parallel>() ? stmt : map_blocks(stmt, bind_nested)));
      }
    }
    return out;
  }

 private:
  /// Where in the new block each channel that is yet to be committed was acquired.
  using Acquires = std::map<Channel, std::size_t>;

  struct Slot {
    Buffer slots;
    Var index;
  };

  /// An event has no acquire of its own, and gets one to announce its bytes.
  static std::size_t acquire_of(const Channel& channel, const Location& where, Acquires& acquires, Block& out) {
    const auto [entry, is_new] = acquires.try_emplace(channel, out.size());
    if (is_new) out.emplace_back(ChannelAcquire{channel}, where);
    return entry->second;
  }

  void bind_operation(const Stmt& stmt, Acquires& acquires, Block& out) {
    const Channel traced = channel_of(stmt);
    const Channel& channel = opened_.at(traced);
    if (stmt.as<ChannelAcquire>()) {
      acquires[channel] = out.size();
      out.emplace_back(ChannelAcquire{channel, hold_slot(*traced, *channel)}, stmt.where());
    } else if (stmt.as<ChannelCommit>()) {
      if (channel->loaded_by_tma) acquire_of(channel, stmt.where(), acquires, out);
      acquires.erase(channel);
      out.emplace_back(ChannelCommit{channel}, stmt.where());
    } else if (stmt.as<ChannelWait>()) {
      out.emplace_back(ChannelWait{channel, hold_slot(*traced, *channel)}, stmt.where());
    } else {
      out.emplace_back(ChannelRelease{channel}, stmt.where());
    }
  }

  Var hold_slot(const ChannelNode& traced, const ChannelNode& channel) {
    if (channel.kind == ChannelKind::event) return nullptr;
    Var index = make_index("slot", channel.slots);
    for (std::size_t tile = 0; tile < traced.tiles.size(); ++tile)
      held_[traced.tiles[tile]] = {channel.tiles[tile], index};
    return index;
  }

  /// The tracer has seen to it that a tile is touched only while the slot that was taken last is held.
  Stmt in_held_slots(Stmt stmt) const {
    for (const Buffer& tile : effects_of(stmt).touched) {
      if (const auto held = held_.find(tile); held != held_.end())
        stmt = redirect({stmt}, tile, held->second.slots, {ref(held->second.index)}).front();
    }
    return stmt;
  }

  const std::map<Channel, Channel>& opened_;
  const RoleLoads& loads_;
  std::map<Buffer, Slot> held_;
};

}  // namespace

void open_channels(std::vector<Schedule>& roles) {
  if (roles.size() == 1) return;
  const RoleLoads loads = plan_role_loads(roles);
  const std::map<Channel, Channel> opened = ChannelOpener(roles, loads).open_all();
  std::vector<Block> bodies;  // the old ones keep the loads' pointers alive
  for (const Schedule& role : roles) bodies.push_back(SlotBinder(opened, loads).bind(role.kernel.body));
  for (std::size_t role = 0; role < roles.size(); ++role) roles[role].kernel.body = std::move(bodies[role]);
}

}  // namespace tilejit::passes
