#include "inspect/sim/interpreter.hpp"

#include <fmt/format.h>

#include <numeric>

#include "base/math.hpp"
#include "compiler/ir/fusion.hpp"
#include "compiler/ir/walk.hpp"
#include "inspect/sim/interpreter/context.hpp"
#include "inspect/sim/interpreter/tile_operations.hpp"

namespace tilejit::sim {
namespace {

using Use = Independence::Use;

Runner compile(const ir::Block& block, Context& context);

Runner compile(const ir::Let& let, Context& context) {
  const Term value = context.terms().compile(let.value);
  return [value, slot = context.terms().bind(let.var)](Frame& frame) { frame.slots[slot] = value(frame); };
}

Runner compile(const ir::Store& store, Context& context) {
  return [target = context.element(store.buffer, store.indices, Use::write),
          value = context.terms().compile(store.value)](Frame& frame) {
    const Value stored = value(frame);
    target.array->write(target.locate(frame), stored, target.where);
  };
}

Runner compile(const ir::Atomic& atomic, Context& context) {
  const Element target = context.element(atomic.buffer, atomic.indices, Use::atomic);
  const Term value = context.terms().compile(atomic.value);
  const auto expected = atomic.expected ? std::optional(context.terms().compile(atomic.expected)) : std::nullopt;
  return [&atomic, &context, target, value, expected, slot = context.terms().bind(atomic.previous)](Frame& frame) {
    const Array& array = *target.array;
    const Value operand = value(frame);
    const std::int64_t offset = target.locate(frame);
    frame.slots[slot] = {};
    if (offset == Array::outside) return;
    const Value awaited = expected ? (*expected)(frame) : operand;
    if (atomic.waits && context.grid()) {
      Visibility::Block own = context.visibility().switch_to({});
      try {
        context.grid()->await(array.at(offset).data, array.dtype(), awaited, expected.has_value());
      } catch (const Error& error) {
        fail_at(target.where, "{}", error.what());
      }
      context.visibility().switch_to(std::move(own));
    }
    if (atomic.order.acquires) context.visibility().acquire(array.at(offset).data);
    if (atomic.order.releases) context.visibility().release(array.at(offset).data);
    const Value previous = frame.slots[slot] = array.read(offset);
    if (!atomic.waits) {
      const Value updated = expected
                                ? swapped_if(previous, awaited, operand)
                                : combine_atomically(atomic.op, array.dtype(), atomic.buffer->space, previous, operand);
      return array.write(offset, updated, target.where, true);
    }
    try {
      require_flag_reached(array.name(), array.dtype(), previous, awaited, expected.has_value(), context.origins());
    } catch (const Error& error) {
      fail_at(target.where, "{}", error.what());
    }
    if (expected) array.write(offset, operand, target.where, true);
  };
}

Runner compile(const ir::Print& print, Context& context) {
  const PrintLine line(print.label, print.values, context.terms());
  const Location where = context.terms().where();
  if (print.expected) {
    return [line, where, holds = context.decision(print.expected, "an expectation")](Frame& frame) {
      if (holds(frame) == 0) fail_at(where, "{}", line.text(frame));
    };
  }
  return [line, where, &context](Frame& frame) {
    const Origin origin = line(frame);
    if (origin != Origin::defined) fail_at(where, "{}", context.origins().explain(origin, "a print"));
  };
}

Runner compile(const ir::For& loop, Context& context) {
  const Decision start = context.decision(loop.start, "a loop's bound");
  const Decision stop = context.decision(loop.stop, "a loop's bound");
  const TermCompiler::Scope scope(context.terms());
  const int slot = context.terms().bind(loop.var);
  const Decision goes_on =
      context.decision(loop.goes_on ? ir::load(loop.goes_on, {}) : ir::boolean(true), "a loop's exit");
  return [start, stop, goes_on, slot, body = compile(loop.body, context)](Frame& frame) {
    for (std::int64_t i = start(frame), end = stop(frame); i < end; ++i) {
      frame.slots[slot] = {static_cast<Bits>(i)};
      body(frame);
      if (goes_on(frame) == 0) return;
    }
  };
}

Runner compile(const ir::If& branch, Context& context) {
  const Decision condition = context.decision(branch.condition, "a branch");
  return [condition, then_body = compile(branch.then_body, context), else_body = compile(branch.else_body, context)](
             Frame& frame) { (condition(frame) != 0 ? then_body : else_body)(frame); };
}

std::vector<int> bind_all(const std::vector<ir::Var>& vars, Context& context) {
  std::vector<int> slots;
  for (const ir::Var& var : vars) slots.push_back(context.terms().bind(var));
  return slots;
}

Runner compile(const ir::Parallel& loop, Context& context) {
  const TermCompiler::Scope scope(context.terms());
  const std::vector<int> slots = bind_all(loop.vars, context);
  return [slots, extents = loop.extents, body = compile(loop.body, context), &context](Frame& frame) {
    context.independence().begin_loop(extents);
    for (std::int64_t iteration = 0, count = product(extents); iteration < count; ++iteration) {
      Bits rest = iteration;
      for (std::size_t dim = slots.size(); dim-- > 0; rest /= extents[dim])
        frame.slots[slots[dim]] = {rest % extents[dim]};
      context.independence().begin_iteration(iteration);
      body(frame);
    }
    context.independence().end_loop();
  };
}

template <ir::ChannelOperation Operation>
Runner compile(const Operation& operation, Context& context) {
  const ir::Channel& channel = operation.channel;
  Roles& roles = context.roles();
  const Location where = context.terms().where();
  constexpr bool waits = std::same_as<Operation, ir::ChannelWait>;
  if (channel->kind == ir::ChannelKind::event)
    return
        [channel, &roles, where](Frame& /*frame*/) { waits ? roles.wait(channel, where) : roles.set(channel, where); };

  Ring::Tiles tiles;
  for (const ir::Buffer& tile : channel->tiles) tiles.push_back(&context.own_copy(tile));
  Ring& ring = roles.ring(channel);
  if (waits) ring.add_reader(context.role());
  return [=, &ring, role = context.role()](Frame& /*frame*/) {
    if constexpr (std::same_as<Operation, ir::ChannelAcquire>) ring.acquire(tiles, where);
    if constexpr (std::same_as<Operation, ir::ChannelCommit>) ring.commit(tiles, where);
    if constexpr (waits) ring.wait(role, tiles, where);
    if constexpr (std::same_as<Operation, ir::ChannelRelease>) ring.release(role);
  };
}

/// Runs them side by side, each with its own copy of the variables.
Runner compile_roles(std::span<const ir::Stmt> statements, Context& context) {
  std::vector<std::pair<std::string, Runner>> roles;
  for (const ir::Stmt& stmt : statements) {
    context.add_role();
    roles.emplace_back(stmt.as<ir::Role>()->name, compile(stmt.as<ir::Role>()->body, context));
  }
  return [roles, &team = context.roles()](Frame& frame) {
    std::vector<Roles::Body> bodies;
    for (const auto& role : roles) bodies.push_back({role.first, [&role, frame]() mutable { role.second(frame); }});
    team.run(bodies);
  };
}

template <class Node>
  requires ir::ScheduledNode<Node> || std::same_as<Node, ir::Role>
Runner compile(const Node& /*statement*/, Context& /*context*/) {
  internal_error("the interpreter was given a statement that only the passes create");
}

Runner compile(const ir::Block& block, Context& context) {
  const TermCompiler::Scope scope(context.terms());
  std::vector<Runner> runners;
  for (const ir::Stmt& stmt : block) {
    if (stmt.as<ir::Role>()) {  // and so is the rest
      runners.push_back(compile_roles(std::span(block).subspan(runners.size()), context));
      break;
    }
    context.terms().move_to(stmt.where());
    const Overloaded compile_node{
        [&](const ir::TileOperation auto& /*node*/) { return compile_tile_operation(stmt, context); },
        [&](const auto& node) -> Runner { return compile(node, context); }};
    runners.push_back(std::visit(compile_node, stmt.node()));
  }
  return [runners = std::move(runners)](Frame& frame) {
    for (const Runner& runner : runners) runner(frame);
  };
}

/// Empty if no block runs.
std::vector<std::int64_t> evaluate_grid(const ir::Kernel& kernel, Context& context) {
  Frame frame;
  std::vector<std::int64_t> grid;
  for (const ir::Expr& extent : kernel.grid) grid.push_back(context.decision(extent, "the grid")(frame));
  if (std::ranges::any_of(grid, [](std::int64_t extent) { return extent < 1; })) return {};
  std::int64_t blocks = 1;
  for (const std::int64_t extent : grid) {
    blocks *= extent;
    if (blocks > ir::Interval{}.max) {
      fail_at(kernel.where, "the grid has more than {} blocks; give each block more work.", ir::Interval{}.max);
    }
  }
  return grid;
}

/// A kernel's body with tiles of its own, which runs one block at a time.
class BlockRunner {
 public:
  BlockRunner(const ir::Kernel& kernel, Context& context) : state_(&context.add_block()) {
    const TermCompiler::Scope scope(context.terms());
    slots_ = bind_all(kernel.block_indices, context);
    body_ = compile(kernel.body, context);
    frame_.slots.resize(context.terms().slot_count());
  }

  /// `number` counts through the grid, the first index fastest.
  void run(std::int64_t number, const std::vector<std::int64_t>& grid) {
    std::vector<std::int64_t> block;
    for (std::size_t dim = 0; dim < grid.size(); number /= grid[dim++]) {
      frame_.slots[slots_[dim]] = {static_cast<Bits>(block.emplace_back(number % grid[dim]))};
    }
    for (auto& [buffer, tile] : state_->tiles) tile.forget();
    try {
      body_(frame_);
    } catch (const Error& error) {
      fail("{} (block {}).", error.what(), fmt::join(block, ", "));
    }
  }

 private:
  BlockState* state_;
  std::vector<int> slots_;
  Runner body_;
  Frame frame_;
};

void run_kernel(const ir::Kernel& kernel, Context& context) {
  context.terms().move_to(kernel.where);
  const std::vector<std::int64_t> grid = evaluate_grid(kernel, context);
  if (grid.empty()) return;
  const std::int64_t blocks = std::reduce(grid.begin(), grid.end(), std::int64_t{1}, std::multiplies());
  context.begin_kernel(kernel);
  if (kernel.cooperative) {
    context.grid().emplace().run("the kernel at " + to_string(kernel.where), blocks, blocks_on_sm(kernel.threads),
                                 [&](int block) {
                                   context.visibility().switch_to({block});
                                   BlockRunner(kernel, context).run(block, grid);
                                 });
    return context.grid().reset();
  }
  const bool blocks_meet = ir::any_stmt(
      kernel.body, [](const ir::Stmt& stmt) { return stmt.as<ir::Reduce>() && stmt.as<ir::Reduce>()->cluster; });
  const int together = blocks_meet ? kernel.cluster : 1;
  std::vector<BlockRunner> runners;
  for (int rank = 0; rank < together; ++rank) runners.emplace_back(kernel, context);
  for (std::int64_t first = 0; first < blocks; first += together) {
    context.visibility().switch_to({static_cast<int>(first)});  // blocks that run in step count as one
    context.lockstep().run(together, [&](int rank) { runners[rank].run(first + rank, grid); });
  }
}

}  // namespace

void interpret(const ir::Program& program, const BoundCall& call) {
  Context context(program, call);
  for (ir::Kernel kernel : program.kernels) {
    kernel.body = ir::map_all_exprs(ir::fuse_multiply_adds(kernel.body),
                                    [](const ir::Expr& expr) { return ir::rewrite(expr, ir::factor_exponent); });
    run_kernel(kernel, context);
  }
  require_flags_taken(context.arguments());
}

}  // namespace tilejit::sim
