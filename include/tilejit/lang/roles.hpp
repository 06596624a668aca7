// Scheduling by hand: parts of a kernel that run side by side on their own warps, and the events and channels
// between them.
#pragma once
#include <functional>
#include <memory>
#include <string_view>
#include <tilejit/lang/buffer.hpp>
#include <vector>

namespace tilejit::ir {
struct ChannelNode;
}  // namespace tilejit::ir

namespace tilejit::lang {

struct RoleOptions {
  int threads = 128;  ///< A multiple of 32. A block has up to 1024 in all.
};

/// Runs `body` beside the kernel's other roles. Within it the language means what it means in a kernel of that many
/// threads. Before its roles a kernel may only declare shared tiles, events and channels, and compute values.
// NOLINTNEXTLINE(readability-identifier-naming): it reads as the statement that it is.
void Role(std::string_view name, RoleOptions options, const std::function<void()>& body,
          detail::Location where = detail::Location::current());

/// A signal from one role to one other, declared before the roles. Copies of it name the same event.
class Event {
 public:
  explicit Event(std::string_view name = {}, detail::Location where = detail::Location::current());

 private:
  friend detail::Access;
  std::shared_ptr<const ir::ChannelNode> event_;
};

/// Publishes all that this role has done, and goes on. An event holds one signal: before it is set again, another event
/// must show that the signal was taken.
void set(const Event& event, detail::Location where = detail::Location::current());

/// Waits for the event's signal and takes it. All that the other role did before its `set` is then done and visible.
void wait(const Event& event, detail::Location where = detail::Location::current());

struct ChannelOptions {
  int slots = 1;  ///< How many the writer may fill before the readers release one. Up to 32.
};

/// A queue from one role to one or more others, declared before the roles. Copies of it name the same channel.
///
/// Each slot has a copy of `tiles`, which are shared tiles or none. A role may touch them only while it holds a slot,
/// and then they name that slot's copy. A channel orders no other memory.
class Channel {
 public:
  explicit Channel(std::string_view name = {}, const std::vector<Tile>& tiles = {}, ChannelOptions options = {},
                   detail::Location where = detail::Location::current());

 private:
  friend detail::Access;
  std::shared_ptr<const ir::ChannelNode> channel_;
};

/// The writer waits for a free slot, and holds it until a `commit` in the same body. Its tiles start undefined.
void acquire(const Channel& channel, detail::Location where = detail::Location::current());

/// The writer hands its slot to every reader. TMA loads into it needn't have landed: the readers wait for those.
void commit(const Channel& channel, detail::Location where = detail::Location::current());

/// A reader waits for the next committed slot, and holds it until a `release` in the same body. It may only read it.
void wait(const Channel& channel, detail::Location where = detail::Location::current());

/// A reader hands its slot back, once its GEMMs on the tiles are done. Other GEMMs stay in flight.
void release(const Channel& channel, detail::Location where = detail::Location::current());

}  // namespace tilejit::lang
