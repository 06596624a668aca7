#include "compiler/lang/control.hpp"

#include <array>

#include "compiler/ir/simplify.hpp"
#include "compiler/lang/declarations.hpp"
#include "compiler/lang/limits.hpp"
#include "compiler/lang/types.hpp"
#include "runtime/artifact/signature.hpp"

namespace tilejit::lang {
namespace {

constexpr std::array block_index_names{"bx", "by", "bz"};
constexpr std::array<const char*, max_rank> parallel_index_names{"i", "j", "l", "m", "n", "p", "q", "r"};

Counter make_counter(std::string name, const ir::Expr& start, const ir::Expr& stop) {
  const std::int64_t first = ir::range_of(start).min;
  return {ir::make_var(std::move(name), i32, {first, std::max(first, ir::range_of(stop).max - 1)}), start, stop};
}

ir::BlockOrder to_ir(BlockOrder order) {
  if (order == BlockOrder::linear) return ir::BlockOrder::linear;
  return order == BlockOrder::grouped ? ir::BlockOrder::grouped : ir::BlockOrder::automatic;
}

void check_grouping(const ir::Kernel& kernel, std::string_view keyword) {
  if (kernel.cluster < 1 || kernel.cluster > max_cluster)
    fail_at(kernel.where, "{}: cluster is {}, but it must be from 1 to {}.", keyword, kernel.cluster, max_cluster);
  if (const std::int64_t blocks = ir::as_integer(kernel.grid.front()).value_or(0);
      blocks > 0 && blocks % kernel.cluster != 0) {
    fail_at(kernel.where,
            "{}: the first grid extent is {}, but it must be a multiple of the cluster's {} blocks. Round it up.",
            keyword, blocks, kernel.cluster);
  }
  if (kernel.teams != 1 && !kernel.persistent)
    fail_at(kernel.where, "Kernel: teams is {}, but only a Persistent block has several tiles to share out.",
            kernel.teams);
  if (kernel.teams < 1 || kernel.teams > max_teams || kernel.teams * kernel.threads > max_threads) {
    fail_at(kernel.where, "Persistent: teams is {}, but it must be from 1 to {} with {} threads each.", kernel.teams,
            std::min(max_teams, max_threads / kernel.threads), kernel.threads);
  }
}

Scope& open_kernel(const std::vector<Operand>& grid, KernelOptions options, bool persistent) {
  const Location where = term_of(grid.front()).where;
  Tracer& tracer = Tracer::current(where);
  Scope scope{.kind = ScopeKind::kernel, .keyword = persistent ? "Persistent" : "Kernel", .where = where};
  if (const Scope* outer = tracer.enclosing(ScopeKind::kernel)) {
    fail_at(where, "a {} can't stand inside the {} at {}. Put it after that one, or use Serial or Parallel.",
            scope.keyword, outer->keyword, to_string(outer->where));
  }
  check_threads(scope.keyword, options.threads, where);

  ir::Kernel kernel{.threads = options.threads,
                    .order = to_ir(options.order),
                    .persistent = persistent,
                    .cluster = options.cluster,
                    .teams = options.teams,
                    .early_start = options.early_start,
                    .where = where};
  for (std::size_t dim = 0; dim < grid.size(); ++dim) {
    kernel.grid.push_back(to_launch_extent(tracer, term_of(grid[dim]), fmt::format("grid extent {}", dim)));
    scope.counters.push_back(make_counter(block_index_names.at(dim), ir::integer(0), kernel.grid.back()));
    scope.counters.back().is_block_index = true;
    kernel.block_indices.push_back(scope.counters.back().var);
  }
  check_grouping(kernel, scope.keyword);
  return tracer.open_kernel(std::move(kernel), std::move(scope));
}

template <class... Operands>
Loop<sizeof...(Operands)> kernel_loop(KernelOptions options, bool persistent, const Operands&... grid) {
  return Loop<sizeof...(Operands)>([=]() -> Scope& { return open_kernel({grid...}, options, persistent); });
}

Scope& open_for(Tracer& tracer, std::string_view keyword, const ir::Expr& start, const ir::Expr& stop, int stages,
                Location where) {
  const Counter counter = make_counter("k", start, stop);
  return tracer.open(ir::For{.var = counter.var, .start = start, .stop = stop, .stages = stages},
                     {.kind = ScopeKind::serial, .keyword = keyword, .where = where, .counters = {counter}});
}

Loop<1> for_loop(std::string_view keyword, const Operand& start, const Operand& stop, int stages) {
  const Location where = term_of(stop).where;
  if (stages < 0) fail_at(where, "Pipelined: num_stages is {}, but it can't be negative.", stages);
  const ir::Expr first = to_index(term_of(start, where), "a loop's start");
  const ir::Expr end = to_index(term_of(stop), "a loop's end");
  return Loop<1>([=]() -> Scope& {
    Tracer& tracer = Tracer::current(where);
    // Inside Parallel there are no copies to prefetch.
    const bool is_prefetched = stages > 0 && tracer.enclosing(ScopeKind::parallel) == nullptr;
    return open_for(tracer, keyword, first, end, is_prefetched ? std::min(stages, max_stages) : 0, where);
  });
}

void trace_branch(Scope& scope, const std::function<void()>& body) {
  detail::Iteration iteration(scope);
  if (body) body();
  ++iteration;
}

}  // namespace

void check_threads(std::string_view keyword, int threads, Location where) {
  if (threads < layout::warp_size || threads > max_threads || threads % layout::warp_size != 0) {
    fail_at(where, "{}: threads is {}, but it must be a multiple of {} from {} to {}.", keyword, threads,
            layout::warp_size, layout::warp_size, max_threads);
  }
}

Scope& open_parallel(Tracer& tracer, const std::vector<int>& extents, std::string label, Location where) {
  Scope scope{.kind = ScopeKind::parallel, .keyword = "Parallel", .where = where};
  ir::Parallel loop{.extents = extents, .label = std::move(label)};
  for (std::size_t dim = 0; dim < extents.size(); ++dim) {
    scope.counters.push_back(make_counter(parallel_index_names.at(dim), ir::integer(0), ir::integer(extents[dim])));
    loop.vars.push_back(scope.counters.back().var);
  }
  return tracer.open(std::move(loop), std::move(scope));
}

Scope& open_serial(Tracer& tracer, const ir::Expr& start, const ir::Expr& stop, Location where) {
  return open_for(tracer, "Serial", start, stop, 0, where);
}

Scope& open_branch(Tracer& tracer, const ir::Expr& condition, Location where) {
  return tracer.open(ir::If{.condition = condition},
                     {.kind = ScopeKind::branch, .keyword = "If", .where = where, .condition = condition});
}

detail::Iteration::~Iteration() {
  if (scope_ != nullptr) Tracer::abandon(*scope_);
}

void detail::Iteration::operator++() {
  Tracer::current(scope_->where).close(*scope_);
  scope_ = nullptr;
}

Expr detail::Iteration::index(std::size_t number) const {
  return Access::expr(ir::ref(scope_->counters.at(number).var));
}

detail::LoopOpener detail::parallel(std::initializer_list<Operand> extents) {
  const Location where = term_of(*extents.begin()).where;
  std::vector<int> shape;
  for (const Operand& extent : extents) {
    shape.push_back(to_static_extent(term_of(extent, where), fmt::format("extent {} of Parallel", shape.size())));
  }
  check_tile_size(shape, "Parallel", where);
  return [=]() -> Scope& {
    Tracer& tracer = Tracer::current(where);
    if (const Scope* outer = tracer.enclosing(ScopeKind::parallel)) {
      fail_at(where, "Parallel can't stand inside the Parallel at {}. Write Parallel(m, n), or make this one Serial.",
              to_string(outer->where));
    }
    return open_parallel(tracer, shape, "", where);
  };
}

Loop<1> Kernel(const Operand& x, KernelOptions options) { return kernel_loop(options, false, x); }
Loop<2> Kernel(const Operand& x, const Operand& y, KernelOptions options) { return kernel_loop(options, false, x, y); }
Loop<3> Kernel(const Operand& x, const Operand& y, const Operand& z, KernelOptions options) {
  return kernel_loop(options, false, x, y, z);
}

Loop<1> Persistent(const Operand& x, KernelOptions options) { return kernel_loop(options, true, x); }
Loop<2> Persistent(const Operand& x, const Operand& y, KernelOptions options) {
  return kernel_loop(options, true, x, y);
}
Loop<3> Persistent(const Operand& x, const Operand& y, const Operand& z, KernelOptions options) {
  return kernel_loop(options, true, x, y, z);
}

Loop<1> Serial(const Operand& stop) { return Serial(0, stop); }
Loop<1> Serial(const Operand& start, const Operand& stop) { return for_loop("Serial", start, stop, 0); }

Loop<1> Pipelined(const Operand& stop, PipelineOptions options) { return Pipelined(0, stop, options); }
Loop<1> Pipelined(const Operand& start, const Operand& stop, PipelineOptions options) {
  return for_loop("Pipelined", start, stop, options.num_stages);
}

If::If(const Operand& condition, const std::function<void()>& body) {
  const Term test = term_of(condition);
  then_ = &open_branch(Tracer::current(test.where), to_condition(test), test.where);
  trace_branch(*then_, body);
}

void If::Else(const std::function<void()>& body) && {
  trace_branch(Tracer::current(then_->where).open_else(*then_), body);
}

void While(const std::function<Expr()>& condition, const std::function<void()>& body, Location where) {
  Tracer& tracer = Tracer::current(where);
  if (!condition) fail_at(where, "While needs a condition.");
  Scope& loop = open_for(tracer, "While", ir::integer(0), ir::integer(ir::Interval{}.max), 0, where);
  trace_branch(loop, [&] {
    const ir::Expr ends = ir::apply(ir::Op::logical_not, {to_condition(term_of(condition(), where))});
    trace_branch(open_branch(tracer, ends, where), [&] { tracer.leave(loop, where); });
    if (body) body();
  });
}

void Break(Location where) {
  Tracer& tracer = Tracer::current(where);
  const Scope* loop = &tracer.scope();
  while (loop->kind == ScopeKind::branch) loop = loop->parent;
  if (loop->kind != ScopeKind::serial)
    fail_at(where, "Break leaves a Serial, Pipelined or While loop, but none is innermost here. Use If or Return.");
  tracer.leave(*loop, where);
}

void Return(Location where) {
  Tracer& tracer = Tracer::current(where);
  tracer.require_block_level("Return", where);
  const Scope* role = tracer.enclosing(ScopeKind::role);
  tracer.leave(role != nullptr ? *role : *tracer.enclosing(ScopeKind::kernel), where);
}

Expr with_write_mask(const Operand& mask, const std::function<Expr()>& body) {
  const Term test = term_of(mask);
  Tracer& tracer = Tracer::current(test.where);
  if (tracer.enclosing(ScopeKind::parallel) == nullptr)
    fail_at(test.where, "with_write_mask must stand inside Parallel. Around tile operations, use If.");
  tracer.push_write_mask(to_condition(test));
  const auto pop = [](Tracer* masked) { masked->pop_write_mask(); };
  const std::unique_ptr<Tracer, decltype(pop)> scope(&tracer, pop);
  return body();
}

}  // namespace tilejit::lang
