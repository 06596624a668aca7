#include "inspect/explain/facts.hpp"

#include "compiler/analysis/register_budget.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/nvrtc/ptxas_log.hpp"
#include "inspect/explain/resources.hpp"
#include "inspect/explain/steady_loop.hpp"
#include "inspect/explain/wording.hpp"

namespace tilejit::explain {
namespace {

std::string launch_text(const KernelPlan& plan) {
  std::string text = fmt::format("blocks of {} threads", plan.threads);
  if (plan.cluster > 1) text += fmt::format(", in clusters of {}", plan.cluster);
  if (plan.persistent) text += "; persistent";
  if (plan.cooperative) text += "; cooperative, for its grid barrier";
  if (plan.early_start) text += "; starts before the last kernel ends";
  return text;
}

std::string block_order_text(const ir::Kernel& kernel) {
  return kernel.order == ir::BlockOrder::grouped
             ? "grouped: blocks that run together form a patch of the first two indices, and share operands in L2"
             : "linear: the first index changes fastest";
}

void add_roles(const thread::Kernel& kernel, const Roles& groups, std::vector<Fact>& facts) {
  for (const passes::Schedule& own : groups) {
    const passes::Group& group = own.group;
    const auto add = [&](int first, int count, const std::string& job) {
      facts.push_back(
          {"roles", fmt::format("threads {}-{}: {}{}", first, first + count - 1, job,
                                group.registers > 0 ? fmt::format(", with {} registers", group.registers) : "")});
    };
    if (group.is_producer) {
      std::string job = "the producer, which issues TMA loads";
      if (std::ranges::any_of(own.channels, &ir::ChannelNode::gathered)) job = "the producer, which gathers and loads";
      if (group.is_early) job = "a producer that loads before the last kernel has ended";
      add(group.first_thread, &own == &groups.back() ? kernel.plan.threads - group.first_thread : own.kernel.threads,
          job);
      continue;
    }
    for (int team = 0; team < own.kernel.teams; ++team) {
      std::string job = groups.size() > 1 ? "consumers" : "all the work";
      if (own.kernel.teams > 1) job = fmt::format("team {}", team);
      if (!group.role.empty()) job = group.role;
      add(group.first_thread + team * own.kernel.threads, own.kernel.threads, job);
    }
  }
}

std::string loaders_of(const ir::ChannelNode& channel) {
  if (channel.gathered) return channel.loaded_by_tma ? "TMA and cp.async" : "cp.async";
  return channel.loaded_by_tma ? "TMA" : "";
}

/// A channel that the user declared, from its writer's side.
Fact channel_fact(const ir::Channel& channel, const passes::Schedule& writer, const Roles& groups) {
  std::vector<std::string> readers;
  for (const passes::Schedule& other : groups) {
    if (&other != &writer && std::ranges::count(other.channels, channel) > 0) readers.push_back(other.group.role);
  }
  return {"channel",
          fmt::format("{}: {} of {}, from {}{} to {}, on {}", channel->name, counted(channel->slots, "slot"),
                      channel->tiles.empty() ? "nothing" : names_of(channel->tiles), writer.group.role,
                      loaders_of(*channel).empty()
                          ? ""
                          : " by " + loaders_of(*channel) + (channel->filled_by_threads ? " and its threads" : ""),
                      fmt::join(readers, " and "), channel->barriers ? "mbarriers" : "named barriers")};
}

Fact ring_fact(const ir::ChannelNode& ring) {
  return {"pipeline",
          fmt::format("{} of {}, by {} into the ring {}{}{}", counted(ring.slots, "stage"), names_of(ring.tiles),
                      loaders_of(ring), ring.name, ring.multicast.empty() ? "" : "; the cluster shares the loads of ",
                      names_of(ring.multicast))};
}

void add_pipelines(const Roles& roles, std::vector<Fact>& facts) {
  const std::size_t before = facts.size();
  for (const passes::Schedule& role : roles) {
    for (const ir::Channel& channel : role.channels) {
      const auto writes = [&](const ir::Stmt& stmt) { return writes_channel(stmt) && channel_of(stmt) == channel; };
      if (channel->kind != ir::ChannelKind::ring || !ir::any_stmt(role.kernel.body, writes)) continue;
      facts.push_back(channel->written_by_role ? channel_fact(channel, role, roles) : ring_fact(*channel));
    }
    std::map<int, ir::BufferSet> by_stages;
    ir::for_each_stmt(role.kernel.body, [&](const ir::Stmt& stmt) {
      if (const auto* async = stmt.as<ir::AsyncCopy>(); async && async->is_prefetched && !async->channel)
        by_stages[role.shared_layouts.at(async->copy.target.buffer).slots].insert(async->copy.target.buffer);
    });
    for (const auto& [stages, tiles] : by_stages)
      facts.push_back({"pipeline", fmt::format("{} of {}, by cp.async", counted(stages, "stage"), names_of(tiles))});
  }
  if (facts.size() == before) facts.push_back({"pipeline", "no copy is prefetched"});
}

void add_resources(const KernelPlan& plan, const Target& target, const CompileLog& log, std::vector<Fact>& facts) {
  facts.push_back({"shared memory",
                   fmt::format("{} of {} bytes", with_commas(plan.shared_bytes), with_commas(target.shared_bytes))});
  const std::optional<cuda::RegisterUse> use = cuda::register_use(log.text, plan.symbol);
  if (use) {
    std::string text = fmt::format("{} a thread at launch; ", use->registers);
    text += use->spill_store_bytes + use->spill_load_bytes == 0
                ? "no spills"
                : fmt::format("spills: {} bytes stored, {} loaded", use->spill_store_bytes, use->spill_load_bytes);
    if (use->stack_bytes > 0) text += fmt::format("; {} bytes of stack", use->stack_bytes);
    facts.push_back({"registers", text});
    // Below the limit for one thread, the block already has all of the SM's registers.
    const bool is_at_thread_limit = use->registers == passes::most_registers(layout::warpgroup_size);
    if (use->spill_store_bytes > 0)
      facts.push_back({"try", is_at_thread_limit ? "give the block more threads, or use smaller fragments"
                                                 : "use smaller fragments"});
  } else {
    facts.push_back({"registers", "unknown: " + (log.absence.empty() ? "ptxas didn't report them" : log.absence)});
  }
  for (const std::string& note : cuda::serialisation_notes(log.text, plan.symbol)) facts.push_back({"ptxas", note});
  const Occupancy occupancy = occupancy_of(plan, use ? use->registers : 0, target);
  facts.push_back({"occupancy", fmt::format("{}{} on an SM, {} of {} warps; limited by {}", use ? "" : "at most ",
                                            counted(occupancy.blocks, "block"), occupancy.warps, occupancy.most_warps,
                                            fmt::join(occupancy.limits, " and "))});
}

}  // namespace

std::vector<Fact> facts_of(const thread::Kernel& kernel, const Roles& roles, const CompileLog& log) {
  std::vector<Fact> facts{{"launch", launch_text(kernel.plan)}};
  if (const ir::Kernel& traced = roles.front().kernel; traced.grid.size() > 1)
    facts.push_back({"block order", block_order_text(traced)});
  add_roles(kernel, roles, facts);
  add_pipelines(roles, facts);
  for (const passes::Schedule& role : roles) std::ranges::move(steady_loops(role), std::back_inserter(facts));
  add_resources(kernel.plan, roles.front().target, log, facts);
  return facts;
}

}  // namespace tilejit::explain
