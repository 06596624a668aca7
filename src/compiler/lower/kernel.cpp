#include "compiler/lower/kernel.hpp"

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/signature.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/channels.hpp"
#include "compiler/lower/cluster.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/schedule/register_budget.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;
using layout::warpgroup_size;
using Roles = std::vector<passes::Schedule>;

bool has_producer(const passes::Schedule& role) { return !role.channels.empty(); }
bool joins_blocks(const passes::Schedule& role) {
  return !cluster_reductions(role.kernel.body).empty() ||
         std::ranges::any_of(role.channels, [](const Channel& channel) { return !channel->multicast.empty(); });
}
Expr warp_of(const Expr& thread) { return ir::apply(Op::warp_uniform, {thread / layout::warp_size}); }

/// Whether the producer should be a whole warpgroup that hands its registers to the consumers. A single warp leaves
/// more room for a second block on the SM, where the fragments are small enough for one.
bool moves_registers(const passes::Schedule& schedule) {
  const int threads = schedule.crew.threads;
  if (!schedule.target.has(Feature::setmaxnreg) || threads % warpgroup_size != 0 || threads == warpgroup_size)
    return false;
  int words = 0;
  for (const auto& [fragment, layout] : schedule.fragment_layouts) {
    words += layout::slot_count(layout.registers) * size_of(fragment->dtype) / 4;
  }
  for_each_operation(schedule.kernel.body, [&](const Stmt& stmt) {
    if (const TensorGemm* product = as_wgmma(stmt); product && product->gemm.promotes)
      words += product->wgmma_width / 2;
  });
  const passes::RegisterBudget budget = passes::register_budget(threads);
  return 2 * words > budget.entry && budget.consumer > budget.entry;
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

/// Emits a branch for each role from `number` on, which its own warps take.
void lower_roles(Context& context, const Roles& roles, int number, const Expr& thread) {
  const passes::Schedule& role = roles[number];
  const auto lower_own = [&] {
    if (!role.crew.role.empty()) context.comment("role " + role.crew.role);
    const Var index = make_index("tid", role.kernel.threads);
    context.emit(
        thread::Let{index, simplify(role.team ? thread % role.kernel.threads : thread - role.crew.first_thread)});
    if (role.team)
      context.emit(thread::Let{role.team, ir::apply(Op::warp_uniform, {simplify(thread / role.kernel.threads)})});
    context.enter_role(role, ref(index), {1 + number, role.kernel.threads});
    lower_role(context, role.kernel.body);
  };
  if (number + 1 == count_of(roles)) return lower_own();
  const Expr is_own = less(warp_of(thread), integer(roles[number + 1].crew.first_thread / layout::warp_size));
  context.emit(thread::If{context.bind("in_role", is_own), context.capture(lower_own),
                          context.capture([&] { lower_roles(context, roles, number + 1, thread); })});
}

/// What touches no tensor, and so may run before the last kernel has ended. Leaves a cluster's threads to wait at its
/// barrier.
void set_up(Context& context, const Roles& roles, const thread::Kernel& kernel, int initialiser) {
  const KernelPlan& plan = kernel.plan;
  if (plan.cluster > 1 || std::ranges::any_of(roles, has_producer)) {
    context.when(equal(ref(kernel.thread_index), integer(initialiser)), [&] {
      for (int map = 0; map < count_of(plan.tensor_maps); ++map) context.emit(thread::PrefetchMap{map});
      for (const passes::Schedule& role : roles) {
        context.enter_role(role, integer(0), {});
        for (const Channel& channel : role.channels) initialise_channel(context, channel);
        for (const ClusterReduce& reduce : cluster_reductions(role.kernel.body)) initialise_inbox(context, reduce);
      }
      context.emit(thread::Signal::mbarrier_fence);
    });
    context.emit(plan.cluster > 1 ? thread::StmtNode(thread::Signal::cluster_arrive_relaxed)
                                  : thread::Barrier{0, plan.threads});
  }
  if (plan.early_start) context.emit(thread::Signal::await_last_grid);
  if (plan.early_start || roles.front().precedes_early_start) context.emit(thread::Signal::start_next_grid);
}

void lower_with_producers(Context& context, const Roles& roles, thread::Kernel& kernel, bool set_registers) {
  const int consumers = roles.front().crew.threads;
  const passes::RegisterBudget budget = passes::register_budget(consumers);
  const Expr thread = ref(kernel.thread_index);

  thread::Block producer = context.capture([&] {
    context.comment("producer");
    if (set_registers) context.emit(thread::SetRegisters{budget.producer, false});
    int feeder = consumers;
    for (const passes::Schedule& role : roles) {
      if (!has_producer(role)) continue;
      context.enter_role(role, integer(0), {});
      context.when(equal(thread, integer(feeder)), [&] { lower_role(context, role.producer); });
      feeder += layout::warp_size;
    }
  });
  thread::Block consumer = context.capture([&] {
    context.comment("consumers");
    if (set_registers) context.emit(thread::SetRegisters{budget.consumer, true});
    lower_roles(context, roles, 0, thread);
  });

  set_up(context, roles, kernel, consumers);
  if (kernel.plan.cluster > 1) context.emit(thread::Signal::cluster_wait);
  const Expr is_producer = less_equal(integer(consumers / layout::warp_size), warp_of(thread));
  context.emit(thread::If{context.bind("is_producer", is_producer), std::move(producer), std::move(consumer)});
}

}  // namespace

thread::Kernel lower_kernel(const Roles& roles, const Program& program) {
  const passes::Schedule& schedule = roles.back();
  const int feeders = static_cast<int>(std::ranges::count_if(roles, has_producer)) * layout::warp_size;
  const bool set_registers = feeders > 0 && feeders <= warpgroup_size && std::ranges::any_of(roles, moves_registers);
  const int producer_threads = set_registers ? warpgroup_size : feeders;
  const int threads = schedule.crew.threads + producer_threads;
  // Blocks that needn't meet are scheduled more freely without their cluster.
  const int cluster = std::ranges::any_of(roles, joins_blocks) ? schedule.kernel.cluster : 1;
  // ptxas doesn't see dynamic shared memory, and would spill to make room for a second block that can't come.
  const bool fills_sm = 2 * schedule.shared_bytes > schedule.target.shared_bytes;
  thread::Kernel kernel{
      .plan = {.persistent = schedule.kernel.persistent,
               .threads = threads,
               .shared_bytes = static_cast<int>(schedule.shared_bytes),
               .cluster = cluster,
               .early_start = schedule.kernel.early_start},
      .thread_index = make_index(threads == schedule.kernel.threads ? "tid" : "thread", threads),
      .block_index = schedule.block_index,
      .block_count = schedule.block_count,
      .shared_base = make_var("shared_base", DType::i32, {0, ((cluster - 1) << 24) + (1 << 18) - 1024}, 1024),
      .min_blocks = set_registers || fills_sm ? 1 : 0,
  };
  for (const Expr& extent : schedule.kernel.grid) kernel.plan.grid.push_back(to_formula(extent, program).value());
  add_launch_values(program, kernel);

  Context context(schedule, arguments_of(program), kernel);
  if (producer_threads > 0) {
    lower_with_producers(context, roles, kernel, set_registers);
  } else if (roles.size() > 1) {
    set_up(context, roles, kernel, 0);
    if (kernel.plan.cluster > 1) context.emit(thread::Signal::cluster_wait);
    lower_roles(context, roles, 0, ref(kernel.thread_index));
  } else {
    set_up(context, roles, kernel, 0);
    context.enter_role(schedule, ref(kernel.thread_index), {0, threads});
    lower_role(context, schedule.kernel.body, kernel.plan.cluster > 1);
  }

  Effects effects;
  for (const passes::Schedule& role : roles) {
    for (const Stmt& stmt : role.kernel.body) add_effects(stmt, effects);
  }
  for (thread::Parameter& parameter : kernel.parameters) {
    // The last kernel may still be writing when one that starts early begins.
    parameter.read_only = parameter.buffer && !kernel.plan.early_start && !effects.writes.contains(parameter.buffer);
  }
  return kernel;
}

}  // namespace tilejit::lower
