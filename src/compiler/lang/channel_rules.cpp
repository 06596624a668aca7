#include "compiler/lang/channel_rules.hpp"

#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::lang {
namespace {

/// A role's first operation at one end of a channel.
struct End {
  const ir::Role* role;
  Location where;
};

struct Ends {
  std::vector<End> writers;
  std::vector<End> readers;
};

Ends ends_of(const ir::Channel& channel, const ir::Block& body) {
  Ends ends;
  const ir::Role* role = nullptr;
  ir::for_each_stmt(body, [&](const ir::Stmt& stmt) {
    if (stmt.as<ir::Role>()) role = stmt.as<ir::Role>();
    if (ir::channel_of(stmt) != channel) return;
    std::vector<End>& side = ir::writes_channel(stmt) ? ends.writers : ends.readers;
    if (side.empty() || side.back().role != role) side.push_back({role, stmt.where()});
  });
  return ends;
}

void check_event_ends(const std::string& event, const Ends& ends) {
  const auto& [sets, waits] = ends;
  for (const std::vector<End>* side : {&sets, &waits}) {
    if (side->size() < 2) continue;
    fail_at((*side)[1].where, "the role {} {} {} too, at {}. An event joins two roles; declare one for each pair.",
            side->front().role->name, side == &sets ? "sets" : "waits for", event, to_string(side->front().where));
  }
  if (sets.empty()) fail_at(waits[0].where, "deadlock: no role sets {}. Add a set, or remove this wait.", event);
  if (waits.empty()) fail_at(sets[0].where, "race: no role waits for {}. Add a wait, or remove this set.", event);
  if (sets[0].role == waits[0].role) {
    fail_at(waits[0].where, "the role {} both sets and waits for {}. An event leads from one role to another.",
            sets[0].role->name, event);
  }
}

void check_ring_ends(const std::string& channel, const Ends& ends) {
  const auto& [writers, readers] = ends;
  if (writers.size() > 1) {
    fail_at(writers[1].where, "the role {} writes {} too, at {}. A channel has one writer; declare one for each.",
            writers[0].role->name, channel, to_string(writers[0].where));
  }
  if (writers.empty())
    fail_at(readers[0].where, "deadlock: no role commits {}. Add an acquire and a commit to another role.", channel);
  if (readers.empty())
    fail_at(writers[0].where, "no role waits for {}. Add a wait and a release to another role.", channel);
  if (const auto both = std::ranges::find(readers, writers[0].role, &End::role); both != readers.end()) {
    fail_at(both->where, "the role {} both writes and reads {}. A channel leads from one role to others.",
            both->role->name, channel);
  }
}

/// Follows who holds a slot of one channel.
class SlotRules {
 public:
  explicit SlotRules(const ir::Channel& channel) : channel_(channel) {}

  /// `outer` took the slot that is held throughout the block, if any is.
  void check(const ir::Block& block, const ir::Stmt* outer) const {
    const ir::Stmt* taken = nullptr;
    for (const ir::Stmt& stmt : block) {
      const ir::Stmt* held = outer ? outer : taken;
      if (ir::channel_of(stmt) != channel_) {
        check_accesses(stmt, held);
        ir::for_each_operand(stmt, [&](const ir::Block& nested) { check(nested, held); });
      } else if (stmt.as<ir::ChannelAcquire>() || stmt.as<ir::ChannelWait>()) {
        if (held) {
          fail_at(stmt.where(), "this role still holds the slot of {} that it took at {}. {} that one first.",
                  channel_->name, to_string(held->where()), ir::writes_channel(*held) ? "Commit" : "Release");
        }
        taken = &stmt;
      } else {
        if (!taken) fail_unpaired(stmt, "before");
        taken = nullptr;
      }
    }
    if (taken) fail_unpaired(*taken, "after");
  }

 private:
  [[noreturn]] void fail_unpaired(const ir::Stmt& stmt, std::string_view side) const {
    std::string_view own = ir::writes_channel(stmt) ? "acquire" : "wait";
    std::string_view other = ir::writes_channel(stmt) ? "commit" : "release";
    if (side == "before") std::swap(own, other);
    fail_at(stmt.where(),
            "this {} of {} has no {} {} it in the same body. Put both under the same loops and branches, with no Break "
            "or Return between them.",
            own, channel_->name, other, side);
  }

  void check_accesses(const ir::Stmt& stmt, const ir::Stmt* held) const {
    const ir::Effects effects = ir::effects_of(ir::map_blocks(stmt, [](const ir::Block&) { return ir::Block(); }));
    for (const ir::Buffer& tile : channel_->tiles) {
      if (!held && effects.touched.contains(tile)) {
        fail_at(
            stmt.where(),
            "{} is in the channel {}, and no slot of it is held here. Use it between acquire and commit, or between "
            "wait and release.",
            tile->name, channel_->name);
      }
      if (held && !ir::writes_channel(*held) && effects.writes.contains(tile)) {
        fail_at(stmt.where(), "a reader of the channel {} can't write {}. Copy it to a tile of this role's first.",
                channel_->name, tile->name);
      }
    }
  }

  const ir::Channel& channel_;
};

}  // namespace

void check_channels(const std::vector<ir::Channel>& channels, const ir::Block& body) {
  for (const ir::Channel& channel : channels) {
    const bool is_event = channel->kind == ir::ChannelKind::event;
    if (!is_event) SlotRules(channel).check(body, nullptr);
    if (const Ends ends = ends_of(channel, body); !ends.writers.empty() || !ends.readers.empty())
      is_event ? check_event_ends(channel->name, ends) : check_ring_ends(channel->name, ends);
  }
}

}  // namespace tilejit::lang
