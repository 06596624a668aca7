#include "compiler/lower/kernel.hpp"

#include <set>
#include <span>

#include "base/math.hpp"
#include "compiler/analysis/register_budget.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/signature.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/channels.hpp"
#include "compiler/lower/cluster.hpp"
#include "compiler/lower/operations.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;
using Groups = std::span<const passes::Schedule>;

bool joins_blocks(const passes::Schedule& group) {
  return !cluster_reductions(group.kernel.body).empty() ||
         std::ranges::any_of(group.channels, [](const Channel& channel) { return !channel->multicast.empty(); });
}
bool has_mbarriers(const passes::Schedule& group) {
  return std::ranges::any_of(group.channels, [](const Channel& channel) { return channel->barriers != nullptr; });
}
Expr warp_of(const Expr& thread) { return ir::apply(Op::warp_uniform, {thread / layout::warp_size}); }
int end_of(const passes::Schedule& group) {
  return group.group.first_thread + group.kernel.threads * group.kernel.teams;
}

void add_launch_values(const Program& program, thread::Kernel& kernel) {
  for (int index = 0; index < count_of(program.dynamics); ++index) {
    kernel.plan.parameters.push_back({KernelParameter::Kind::value, index});
    kernel.parameters.push_back({.var = program.dynamics[index]});
  }
  for (int index = 0; index < count_of(program.parameters); ++index) {
    if (!program.parameters[index].scalar) continue;
    kernel.plan.parameters.push_back({KernelParameter::Kind::scalar, index});
    kernel.parameters.push_back({.var = program.parameters[index].scalar});
  }
  if (program.sm_count) {
    kernel.plan.parameters.push_back(
        {KernelParameter::Kind::value, count_of(program.dynamics) + count_of(program.parameters)});
    kernel.parameters.push_back({.var = program.sm_count});
  }
  const std::vector<Buffer> arguments = arguments_of(program);
  for (int index = 0; index < count_of(arguments); ++index) {
    for (int dim = 0; arguments[index] && dim < count_of(arguments[index]->shape); ++dim) {
      const Var& extent = arguments[index]->shape[dim]->var;
      if (!extent || std::ranges::count(kernel.parameters, extent, &thread::Parameter::var) > 0) continue;
      kernel.plan.parameters.push_back({KernelParameter::Kind::extent, index, dim});
      kernel.parameters.push_back({.var = extent});
    }
  }
}

void set_registers(Context& context, const passes::Schedule& group) {
  if (group.group.registers > 0) context.emit(thread::SetRegisters{group.group.registers, !passes::only_loads(group)});
}

/// Emits a branch for each of these neighbours. The threads from the last one's end up to `end` idle.
void lower_groups(Context& context, Groups groups, const Expr& thread, int end, bool each_sets_registers) {
  if (groups.empty()) return;
  const passes::Schedule& own = groups.front();
  const auto lower_rest = [&] { lower_groups(context, groups.subspan(1), thread, end, each_sets_registers); };
  if (own.group.is_producer && own.kernel.threads == layout::warp_size) {
    context.enter_group(own, integer(0));
    context.when(equal(thread / layout::warp_size, integer(own.group.first_thread / layout::warp_size)), [&] {
      const Var is_elected = make_var("is_elected", DType::boolean);
      context.emit(thread::Elect{is_elected});
      context.when(ref(is_elected), [&] { lower_role(context, own.kernel.body); });
    });
    return lower_rest();
  }
  const auto lower_own = [&] {
    if (!own.group.role.empty() && !own.group.is_producer) context.comment("role " + own.group.role);
    if (each_sets_registers) set_registers(context, own);
    const Var index = make_index("tid", own.kernel.threads);
    context.emit(
        thread::Let{index, simplify(own.team ? thread % own.kernel.threads : thread - own.group.first_thread)});
    if (own.team)
      context.emit(thread::Let{own.team, ir::apply(Op::warp_uniform, {simplify(thread / own.kernel.threads)})});
    context.enter_group(own, ref(index));
    lower_role(context, own.kernel.body);
  };
  if (end_of(own) == end) return lower_own();
  const Expr is_own = less(warp_of(thread), integer(end_of(own) / layout::warp_size));
  context.emit(thread::If{context.bind("in_role", is_own), context.capture(lower_own), context.capture(lower_rest)});
}

/// Branches first between the stretches of groups that only load and of those that don't, since the warps of a
/// warpgroup must run one and the same setmaxnreg.
void lower_stretches(Context& context, Groups groups, const Expr& thread, int end, bool has_others) {
  const bool loads = passes::only_loads(groups.back());
  std::size_t first = groups.size() - 1;
  while (first > 0 && passes::only_loads(groups[first - 1]) == loads) --first;
  const passes::Group& leader = groups[first].group;
  const auto lower_last = [&] {
    if (has_others || first > 0) context.comment(loads ? "producer" : "consumers");
    const bool registers_differ = std::ranges::any_of(groups.subspan(first), [&](const passes::Schedule& group) {
      return group.group.registers != leader.registers;
    });
    if (!registers_differ) set_registers(context, groups[first]);
    lower_groups(context, groups.subspan(first), thread, end, registers_differ);
  };
  if (first == 0) return lower_last();
  const Expr is_last = less_equal(integer(leader.first_thread / layout::warp_size), warp_of(thread));
  context.emit(thread::If{
      context.bind(loads ? "is_producer" : "is_consumer", is_last), context.capture(lower_last),
      context.capture([&] { lower_stretches(context, groups.first(first), thread, leader.first_thread, true); })});
}

/// What touches no tensor, and so may run before the last kernel has ended. Leaves a cluster's threads to wait at its
/// barrier.
void set_up(Context& context, Groups groups, const thread::Kernel& kernel) {
  const KernelPlan& plan = kernel.plan;
  if (plan.cluster > 1 || std::ranges::any_of(groups, has_mbarriers)) {
    const auto loader = std::ranges::find_if(groups, passes::only_loads);
    const int initialiser = loader == groups.end() ? 0 : loader->group.first_thread;
    context.when(equal(ref(kernel.thread_index), integer(initialiser)), [&] {
      for (int map = 0; map < count_of(plan.tensor_maps); ++map) context.emit(thread::PrefetchMap{map});
      std::set<Channel> initialised;
      for (const passes::Schedule& group : groups) {
        context.enter_group(group, integer(0));
        for (const Channel& channel : group.channels) {
          if (channel->barriers && initialised.insert(channel).second) initialise_channel(context, channel);
        }
        for (const ClusterReduce& reduce : cluster_reductions(group.kernel.body)) initialise_inbox(context, reduce);
      }
      context.emit(thread::Signal::mbarrier_fence);
    });
    context.emit(plan.cluster > 1 ? thread::StmtNode(thread::Signal::cluster_arrive_relaxed)
                                  : thread::Barrier{0, plan.threads});
  }
  const passes::Group& last = groups.back().group;
  context.when(last.is_early ? less(ref(kernel.thread_index), integer(last.first_thread)) : boolean(true), [&] {
    if (plan.early_start) context.emit(thread::Signal::await_last_grid);
    if (plan.early_start || groups.front().precedes_early_start) context.emit(thread::Signal::start_next_grid);
  });
}

}  // namespace

thread::Kernel lower_kernel(const std::vector<passes::Schedule>& groups, const Program& program) {
  const passes::Schedule& schedule = groups.front();
  const bool sets_registers = schedule.group.registers > 0;
  const int threads = round_up(end_of(groups.back()), sets_registers ? layout::warpgroup_size : 1);
  // Blocks that needn't meet are scheduled more freely without their cluster.
  const int cluster = std::ranges::any_of(groups, joins_blocks) ? schedule.kernel.cluster : 1;
  thread::Kernel kernel{
      .plan = {.persistent = schedule.kernel.persistent,
               .threads = threads,
               .shared_bytes = static_cast<int>(schedule.shared_bytes),
               .cluster = cluster,
               .early_start = schedule.kernel.early_start,
               .cooperative = schedule.kernel.cooperative},
      .thread_index = make_index(threads == schedule.kernel.threads ? "tid" : "thread", threads),
      .block_index = schedule.block_index,
      .block_count = schedule.block_count,
      .shared_base = make_var("shared_base", DType::i32, {0, ((cluster - 1) << 24) + (1 << 18) - 1024}, 1024),
      // ptxas doesn't see dynamic shared memory, and would spill to make room for a second block that can't come.
      .min_blocks = schedule.block.shares_sm                ? 2
                    : sets_registers || schedule.fills_sm() ? 1
                                                            : 0,
  };
  for (const Expr& extent : schedule.kernel.grid) kernel.plan.grid.push_back(to_formula(extent, program).value());
  add_launch_values(program, kernel);

  Context context(schedule, arguments_of(program), kernel);
  if (groups.size() > 1) {
    // The set-up comes first, but must know the groups' tensor maps.
    const thread::Block work =
        context.capture([&] { lower_stretches(context, groups, ref(kernel.thread_index), threads, false); });
    set_up(context, groups, kernel);
    if (kernel.plan.cluster > 1) context.emit(thread::Signal::cluster_wait);
    kernel.body.insert(kernel.body.end(), work.begin(), work.end());
  } else {
    set_up(context, groups, kernel);
    context.enter_group(schedule, ref(kernel.thread_index));
    lower_role(context, schedule.kernel.body, kernel.plan.cluster > 1);
  }

  Effects effects;
  for (const passes::Schedule& group : groups) {
    for (const Stmt& stmt : group.kernel.body) add_effects(stmt, effects);
  }
  for (thread::Parameter& parameter : kernel.parameters) {
    // The last kernel may still be writing when one that starts early begins.
    parameter.read_only = parameter.buffer && !kernel.plan.early_start && !effects.writes.contains(parameter.buffer);
  }
  return kernel;
}

}  // namespace tilejit::lower
