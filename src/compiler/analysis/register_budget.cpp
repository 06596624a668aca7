#include "compiler/analysis/register_budget.hpp"

#include "compiler/ir/walk.hpp"

namespace tilejit::passes {

using namespace ir;

bool only_loads(const Schedule& group) {
  const auto loads = [](const Stmt& stmt) {
    return stmt.as<BulkLoad>() || (stmt.as<AsyncCopy>() && stmt.as<AsyncCopy>()->channel);
  };
  const auto is_light = []<class Node>(const Node& /*node*/) {
    return ChannelOperation<Node> || OneOf<Node, Let, Store, For, If, Barrier>;
  };
  return any_stmt(group.kernel.body, loads) && !any_stmt(group.kernel.body, [&](const Stmt& stmt) {
           return !loads(stmt) && !std::visit(is_light, stmt.node());
         });
}

}  // namespace tilejit::passes
