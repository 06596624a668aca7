#include "compiler/schedule/register_budget.hpp"

#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/schedule/rough_costs.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// Whether the group's fragments are too large for a second block on the SM. Otherwise a lone loading warp is better
/// than a warpgroup that hands its registers over.
bool wants_registers(const Schedule& group, const RegisterBudget& budget) {
  int words = 0;
  for (const auto& [fragment, layout] : group.fragment_layouts) {
    words += layout::slot_count(layout.registers) * size_of(fragment->dtype) / 4;
  }
  for_each_operation(group.kernel.body, [&](const Stmt& stmt) {
    if (const TensorGemm* product = as_wgmma(stmt); product && product->gemm.promotes)
      words += product->wgmma_width / 2;
  });
  return 2 * words > budget.entry && budget.consumer > budget.entry;
}

/// Early loads gain only where the block starts beside the last kernel's. So its loops should do with half the registers.
bool can_share_sm(const std::vector<Schedule>& groups, int threads) {
  const Schedule& consumers = groups.front();
  if (!groups.back().group.is_early || consumers.fills_sm()) return false;
  int most = 0;
  for_each_stmt(consumers.kernel.body, [&](const Stmt& stmt) {
    if (!stmt.as<For>() || stmt.as<For>()->stages == 0) return;
    int words = 0;
    for (const Buffer& buffer : effects_of(stmt).touched) words += registers_for(buffer, consumers);
    most = std::max(most, words);
  });
  return most + scalar_registers <= most_registers(2 * threads);
}

/// setmaxnreg acts on whole warpgroups. Idle warps can fill up only the last one.
bool loaders_have_own_warpgroups(const std::vector<Schedule>& groups, int threads) {
  const auto splits_warpgroup = [](const Schedule& before, const Schedule& after) {
    return only_loads(before) != only_loads(after) && after.group.first_thread % layout::warpgroup_size != 0;
  };
  return std::ranges::adjacent_find(groups, splits_warpgroup) == groups.end() &&
         (only_loads(groups.back()) || threads % layout::warpgroup_size == 0);
}

}  // namespace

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

void allocate_registers(std::vector<Schedule>& groups) {
  int threads = 0;
  int loading = 0;
  bool gathers = false;
  for (Schedule& group : groups) {
    group.group.first_thread = threads;
    threads += group.kernel.threads * group.kernel.teams;
    gathers |= std::ranges::any_of(group.channels, &ChannelNode::gathered);
    if (only_loads(group)) loading += group.kernel.threads;
  }
  if (can_share_sm(groups, threads)) {
    for (Schedule& group : groups) group.block.shares_sm = true;
    return;
  }
  const int consumers = threads - loading;
  if (!groups.front().target.has(Feature::setmaxnreg) || loading == 0 || consumers <= layout::warpgroup_size) return;
  const RegisterBudget budget = register_budget(consumers, ceil_div(loading, layout::warpgroup_size), gathers);
  if (std::ranges::none_of(groups, [&](const Schedule& group) { return wants_registers(group, budget); })) return;

  if (loaders_have_own_warpgroups(groups, threads)) {
    for (Schedule& group : groups) group.group.registers = only_loads(group) ? budget.producer : budget.consumer;
  } else if (Schedule& loader = *std::ranges::find_if(groups, only_loads); !loader.group.is_producer) {
    loader.remarks.push_back(
        {Remark::Kind::pipeline, loader.kernel.where,
         fmt::format("the role {} keeps its registers: it shares a warpgroup with another role", loader.group.role),
         "put it last, after a multiple of 128 threads"});
  }
}

}  // namespace tilejit::passes
