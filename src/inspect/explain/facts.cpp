#include "inspect/explain/facts.hpp"

#include "compiler/ir/walk.hpp"
#include "compiler/nvrtc/ptxas_log.hpp"
#include "inspect/explain/memory_access.hpp"
#include "inspect/explain/resources.hpp"
#include "inspect/explain/wording.hpp"

namespace tilejit::explain {
namespace {

template <class Buffers>
std::string names_of(const Buffers& buffers) {
  std::vector<std::string> names;
  for (const ir::Buffer& buffer : buffers) names.push_back(buffer->name);
  return fmt::format("{}", fmt::join(names, " and "));
}

std::string launch_text(const KernelPlan& plan) {
  std::string text = fmt::format("blocks of {} threads", plan.threads);
  if (plan.cluster > 1) text += fmt::format(", in clusters of {}", plan.cluster);
  if (plan.persistent) text += "; persistent";
  if (plan.early_start) text += "; starts before the last kernel ends";
  return text;
}

void add_roles(const thread::Kernel& kernel, const Roles& roles, std::vector<Fact>& facts) {
  std::string consumer_registers, producer_registers;
  for_each_instruction(kernel.body, [&](const thread::Stmt& stmt) {
    if (const auto* set = std::get_if<thread::SetRegisters>(&stmt.node))
      (set->increase ? consumer_registers : producer_registers) = fmt::format(", with {} registers", set->count);
  });
  const auto add = [&](int first, int count, const std::string& job) {
    facts.push_back({"roles", fmt::format("threads {}-{}: {}", first, first + count - 1, job)});
  };
  const int consumers = roles.front().crew.threads;
  const bool has_producer = kernel.plan.threads > consumers;
  for (const passes::Schedule& role : roles) {
    const ir::Kernel& own = role.kernel;
    for (int team = 0; team < own.teams; ++team) {
      std::string job = has_producer ? "consumers" : "all the work";
      if (own.teams > 1) job = fmt::format("team {}", team);
      if (!role.crew.role.empty()) job = role.crew.role;
      add(role.crew.first_thread + team * own.threads, own.threads, job + consumer_registers);
    }
  }
  if (has_producer)
    add(consumers, kernel.plan.threads - consumers, "the producer, which issues TMA loads" + producer_registers);
}

void add_pipelines(const Roles& roles, std::vector<Fact>& facts) {
  const std::size_t before = facts.size();
  for (const passes::Schedule& role : roles) {
    for (const ir::Channel& channel : role.channels) {
      facts.push_back(
          {"pipeline", fmt::format("{} of {}, by TMA into the ring {}{}{}", counted(channel->slots, "stage"),
                                   names_of(channel->tiles), channel->name,
                                   channel->multicast.empty() ? "" : "; the cluster shares the loads of ",
                                   names_of(channel->multicast))});
    }
    std::map<int, ir::BufferSet> by_stages;
    ir::for_each_stmt(role.kernel.body, [&](const ir::Stmt& stmt) {
      if (const auto* async = stmt.as<ir::AsyncCopy>(); async && async->runs_ahead)
        by_stages[role.shared_layouts.at(async->copy.target.buffer).slots].insert(async->copy.target.buffer);
    });
    for (const auto& [stages, tiles] : by_stages)
      facts.push_back({"pipeline", fmt::format("{} of {}, by cp.async", counted(stages, "stage"), names_of(tiles))});
  }
  if (facts.size() == before) facts.push_back({"pipeline", "no copy runs ahead"});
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
  add_roles(kernel, roles, facts);
  add_pipelines(roles, facts);
  add_resources(kernel.plan, roles.front().target, log, facts);
  return facts;
}

}  // namespace tilejit::explain
