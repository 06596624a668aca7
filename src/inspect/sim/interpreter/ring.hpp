#pragma once
#include <deque>
#include <functional>
#include <map>

#include "compiler/ir/channel.hpp"
#include "inspect/sim/interpreter/array.hpp"

namespace tilejit::sim {

/// A channel with slots, as a queue of what has been committed and not yet released by every reader.
class Ring {
 public:
  /// One role's copies of the channel's tiles.
  using Tiles = std::vector<Array*>;
  /// Holds the running role until the condition is true. The text says what it lacks, if that is never.
  using Await = std::function<void(const std::function<bool()>&, std::string, const Location&)>;

  Ring(ir::Channel channel, Await await) : channel_(std::move(channel)), await_(std::move(await)) {}

  void add_reader(int role) { released_[role] = 0; }

  void acquire(const Tiles& tiles, const Location& where);
  void commit(const Tiles& tiles, const Location& where);
  void wait(int role, const Tiles& tiles, const Location& where);
  void release(int role);

  /// Throws if a reader has left a slot unread.
  void check_drained(const std::vector<std::string>& role_names) const;

 private:
  struct Slot {
    std::vector<Storage> tiles;
    Location committed_at;
  };

  ir::Channel channel_;
  Await await_;
  std::deque<Slot> full_;
  std::map<int, std::size_t> released_;  ///< How many of them each reader has released.
};

}  // namespace tilejit::sim
