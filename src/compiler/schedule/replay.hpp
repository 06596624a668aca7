#pragma once
#include "compiler/schedule/order_search.hpp"

namespace tilejit::passes {

/// Plays a loop's steady state on two clocks, the warpgroup's and the tensor cores'.
class Replay {
 public:
  Replay(const DependenceGraph& graph, const Schedule& schedule);

  int cycles(const LoopOrder& order) const;

  /// The most that fragments take of a thread's registers at any point.
  int live_registers(const LoopOrder& order) const;

  /// Whether any of the other work runs beside a GEMM.
  bool overlaps(const LoopOrder& order) const;

  /// The nodes' cycles, if none overlapped.
  int work_in(const NodeSet& nodes) const;

 private:
  struct Fragment {
    int registers;
    NodeSet readers, overwriters;
  };

  /// Calls `step` for each node of a few iterations, with the GEMMs that run meanwhile. Returns the last one's cycles.
  int play(const LoopOrder& order, const std::function<void(int node, const NodeSet& running)>& step) const;

  const DependenceGraph& graph_;
  std::vector<int> cycles_;
  NodeSet end_with_iteration_;
  std::vector<Fragment> fragments_;
};

}  // namespace tilejit::passes
