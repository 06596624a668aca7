#include "compiler/analysis/register_budget.hpp"

#include "compiler/analysis/rough_costs.hpp"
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
           const bool is_expectation = stmt.as<Print>() && stmt.as<Print>()->expected;
           return !loads(stmt) && !is_expectation && !std::visit(is_light, stmt.node());
         });
}

int loop_registers(const Schedule& group) {
  int most = 0;
  for_each_stmt(group.kernel.body, [&](const Stmt& stmt) {
    if (!stmt.as<For>() || stmt.as<For>()->stages == 0) return;
    int words = 0;
    for (const Buffer& buffer : effects_of(stmt).touched) words += registers_for(buffer, group);
    most = std::max(most, words);
  });
  return most;
}

bool leaves_registers_for_second_block(const Schedule& group, int threads) {
  return loop_registers(group) + scalar_registers <= most_registers(2 * threads);
}

}  // namespace tilejit::passes
