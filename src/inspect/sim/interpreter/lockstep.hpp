#pragma once
#include <functional>
#include <vector>

#include "compiler/ir/tile_operations.hpp"
#include "inspect/sim/interpreter/coroutines.hpp"
#include "inspect/sim/value.hpp"

namespace tilejit::sim {

/// Runs the blocks of a cluster as coroutines that meet at its reductions.
class Lockstep {
 public:
  using Shares = std::vector<std::vector<Value>>;

  /// Calls `body` with each block's rank.
  void run(int blocks, const std::function<void(int)>& body);

  /// Gives every block's `share`, by rank. Throws unless all of them reach this reduction next.
  const Shares& gather(const ir::Reduce& reduce, std::vector<Value> share, const Location& where);

 private:
  Coroutines blocks_;
  Shares gathering_;
  Shares gathered_;
  int arrived_ = 0;
  std::int64_t rounds_ = 0;
  const ir::Reduce* meeting_at_ = nullptr;
  Location meeting_where_;
};

}  // namespace tilejit::sim
