#include "compiler/analysis/register_budget.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

int fragment_registers(const Schedule& group) {
  int words = 0;
  for (const auto& [fragment, layout] : group.fragment_layouts) {
    words += layout::slot_count(layout.registers) * size_of(fragment->dtype) / 4;
  }
  for_each_operation(group.kernel.body, [&](const Stmt& stmt) {
    if (const TensorGemm* product = as_wgmma(stmt); product && product->gemm.promotes)
      words += product->wgmma_width / 2;
  });
  return words;
}

/// Whether the group's fragments are too large for a second block on the SM. Otherwise a lone loading warp is better
/// than a warpgroup that hands its registers over.
bool wants_registers(const Schedule& group, const RegisterBudget& budget) {
  return 2 * fragment_registers(group) > budget.entry && budget.consumer > budget.entry;
}

/// Early loads gain only where the block starts beside the last kernel's. So its loops should do with half the
/// registers.
bool can_share_sm(const std::vector<Schedule>& groups, int threads) {
  return groups.back().group.is_early && !groups.front().fills_sm() &&
         leaves_registers_for_second_block(groups.front(), threads);
}

/// A producer that gathers keeps an address for each of its rows, so it gets more where two warpgroups can spare them.
RegisterBudget with_room_for_gathers(RegisterBudget budget, const std::vector<Schedule>& groups) {
  constexpr int step = 8;
  const Schedule& consumers = groups.front();
  if (groups.size() != 2 || !groups.back().group.is_producer ||
      consumers.block.consumer_threads != 2 * layout::warpgroup_size ||
      loop_registers(consumers) + 3 * scalar_registers > budget.consumer)
    return budget;
  return {budget.entry, budget.consumer - step, budget.producer + 2 * step};
}

/// Among roles of whole warpgroups, one with small fragments leaves some registers to a last one that gathers.
void pass_on_spare_registers(std::vector<Schedule>& roles, const RegisterBudget& budget) {
  constexpr int step = 8, enough = 48;
  const auto is_whole = [](const Schedule& role) { return role.kernel.threads % layout::warpgroup_size == 0; };
  Schedule& loader = roles.back();
  if (!only_loads(loader) || std::ranges::any_of(roles, [](const Schedule& role) { return role.group.is_producer; }) ||
      !std::ranges::all_of(roles, is_whole))
    return;
  for (Schedule& role : roles) {
    if (only_loads(role) || role.kernel.threads != loader.kernel.threads) continue;
    const int needed = std::max(fragment_registers(role) + scalar_registers, budget.entry);
    const int spare =
        std::max(std::min(role.group.registers - needed, enough - loader.group.registers), 0) / step * step;
    role.group.registers -= spare;
    loader.group.registers += spare;
  }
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
  RegisterBudget budget = register_budget(consumers, ceil_div(loading, layout::warpgroup_size), gathers);
  if (gathers) budget = with_room_for_gathers(budget, groups);
  if (std::ranges::none_of(groups, [&](const Schedule& group) { return wants_registers(group, budget); })) return;

  if (loaders_have_own_warpgroups(groups, threads)) {
    for (Schedule& group : groups) group.group.registers = only_loads(group) ? budget.producer : budget.consumer;
    if (gathers) pass_on_spare_registers(groups, budget);
  } else if (Schedule& loader = *std::ranges::find_if(groups, only_loads); !loader.group.is_producer) {
    loader.remarks.push_back(
        {Remark::Kind::pipeline, loader.kernel.where,
         fmt::format("the role {} keeps its registers: it shares a warpgroup with another role", loader.group.role),
         "put it last, after a multiple of 128 threads"});
  }
}

}  // namespace tilejit::passes
