// Modulo scheduling with two stages, by trying every late set with every order of the GEMMs.
#pragma once
#include <optional>

#include "compiler/analysis/schedule.hpp"
#include "compiler/schedule/dependence_graph.hpp"

namespace tilejit::passes {

/// The steady state of a loop.
struct LoopOrder {
  std::vector<int> nodes;
  NodeSet late;    ///< These run one iteration behind the others.
  int cycles = 0;  ///< Of an iteration, roughly.
};

struct RuledOut {
  LoopOrder order;
  Obstacle obstacle;
  bool lacks_registers = false;
};

struct OrderSearch {
  LoopOrder best;
  RuledOut faster;  ///< The best of the orders that would beat it, if any.
};

LoopOrder written_order(const DependenceGraph& graph, const Schedule& schedule);

/// `no_late_nodes`, if it holds, is why every node must stay in its own iteration.
OrderSearch search_orders(const DependenceGraph& graph, const Schedule& schedule, const Obstacle& no_late_nodes);

}  // namespace tilejit::passes
