#pragma once
#include "compiler/schedule/order_search.hpp"

namespace tilejit::passes {

/// A loop's body, inside any guards that enclose all of it and read nothing that the loop writes.
struct GuardedBody {
  /// Each is some `Let`s or expectations and then a branch, which is emptied here. The outermost comes first.
  std::vector<ir::Block> guards;
  ir::Block work;

  static GuardedBody of(const ir::Block& body);
  ir::Block around(ir::Block other_work) const;
};

/// The statements, for an order with no late node.
ir::Block in_order(const DependenceGraph& graph, const LoopOrder& order);

/// The loop in this order. If any node is late: a prologue, the steady loop and an epilogue.
ir::Block expand_stages(const ir::Stmt& loop, const GuardedBody& body, const DependenceGraph& graph,
                        const LoopOrder& order);

}  // namespace tilejit::passes
