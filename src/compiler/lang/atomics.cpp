#include <tilejit/lang.hpp>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/types.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

using ir::Op;

void check_target(std::string_view name, const ir::Buffer& buffer, Location where) {
  if (buffer->space == ir::Space::fragment) {
    fail_at(where, "{}: {} is a fragment. Atomics work on tensors and shared tiles.", name, describe(buffer));
  }
  if (bits_of(buffer->dtype) < (is_float(buffer->dtype) ? 16 : 32)) {
    fail_at(where, "{}: {} has no atomics. Use f16, bf16 or a type of 32 or 64 bits.", name, describe(buffer));
  }
}

void check_flag(std::string_view what, const ir::Buffer& buffer, const Tracer& tracer, Location where) {
  tracer.require_block_level(what, where);
  if (buffer->space != ir::Space::global || !is_integer(buffer->dtype) || bits_of(buffer->dtype) < 32) {
    fail_at(where, "{} can't use {} as a flag. Use a tensor or a workspace of 32- or 64-bit integers.", what,
            describe(buffer));
  }
}

/// A waiting block holds its SM, so it may count only on blocks that were started before it.
void keep_blocks_in_order(std::string_view name, ir::Kernel& kernel, Location where) {
  const std::string_view obstacle = kernel.persistent    ? "is Persistent. Use a Kernel of sm_count() blocks"
                                    : kernel.cluster > 1 ? "has clusters. Use a cluster of 1"
                                    : kernel.order == ir::BlockOrder::grouped ? "is grouped. Use BlockOrder::linear"
                                                                              : "";
  if (!obstacle.empty()) {
    fail_at(where, "{} needs blocks that start one by one in the grid's order, but the kernel at {} {}.", name,
            to_string(kernel.where), obstacle);
  }
  kernel.order = ir::BlockOrder::linear;
}

ir::Atomic wait_for(const Place& flag, const ir::Expr& value) {
  return {.op = Op::max,
          .buffer = flag.buffer,
          .indices = flag.indices,
          .value = value,
          .order = {.acquires = true},
          .waits = true};
}

/// Counts the blocks that have come to the open kernel's grid barriers. A kernel before that one clears it.
ir::Buffer arrival_counter(Tracer& tracer, Location where) {
  std::vector<ir::Kernel>& kernels = tracer.program().kernels;
  if (!kernels.back().cooperative) {
    keep_blocks_in_order("grid_barrier", kernels.back(), where);
    kernels.back().cooperative = true;
    kernels.back().early_start = false;
    const ir::Store clear{
        Access::buffer(alloc_global({1}, i64, "arrivals", where)), {ir::integer(0)}, ir::integer(0, i64)};
    kernels.insert(kernels.end() - 1, {.block_indices = {ir::make_index("bx", 1)},
                                       .grid = {ir::integer(1)},
                                       .threads = layout::warp_size,
                                       .body = {{clear, where}},
                                       .where = where});
  }
  return (kernels.end() - 2)->body.front().as<ir::Store>()->buffer;
}

Place place_for(std::string_view name, const Tracer& tracer, const Element& element, Location where) {
  const ir::Expr load = Access::term(element).node;
  tracer.check_visible(load, where);
  return whole_element(tracer, {load->buffer, load->operands}, name, where);
}

Expr on_element(std::string_view name, Op op, const Element& element, const Operand& value, AtomicOptions options,
                const Operand* expected = nullptr) {
  const Location where = term_of(value).where;  // the element may have been named on another line
  Tracer& tracer = Tracer::current(where);
  check_target(name, Access::term(element).node->buffer, where);
  const auto [buffer, indices] = place_for(name, tracer, element, where);
  if (op == Op::exchange && bits_of(buffer->dtype) < 32)
    fail_at(where, "{}: {} is too narrow. Use a type of 32 or 64 bits.", name, describe(buffer));
  const ir::Ordering order{
      .acquires = options.order == MemoryOrder::acquire || options.order == MemoryOrder::acquire_release,
      .releases = options.order == MemoryOrder::release || options.order == MemoryOrder::acquire_release};
  if (order) check_flag(fmt::format("{} with an order", name), buffer, tracer, where);
  const ir::Var previous = ir::make_var("previous", buffer->dtype);
  tracer.emit(ir::Atomic{op, buffer, indices, to_type(buffer->dtype, term_of(value)), previous, order, false,
                         expected != nullptr ? to_type(buffer->dtype, term_of(*expected)) : nullptr},
              where);
  tracer.declare(previous, where);
  return Access::expr(ir::ref(previous));
}

void on_region(std::string_view name, Op op, const Region& into, const Region& from, Location where) {
  const Operation operation(name, where);
  Tracer& tracer = operation.tracer;
  const auto sides = operation.pair(Access::box(into), Access::box(from));
  const ir::Region &target = sides.first, &source = sides.second;
  check_target(name, target.buffer, operation.where);
  if (reaches(tracer, source.buffer, tracer.root_of(target.buffer))) {
    fail_at(operation.where, "{}: {} holds both the target and the values. Copy the values to another tile first.",
            name, describe(target.buffer));
  }
  check_tile_region(target, tracer.scope(), operation.where);
  check_tile_region(source, tracer.scope(), operation.where);

  operation.in_parallel(ir::shape_of(target), [&](const std::vector<ir::Expr>& position) {
    operation.only_if(ir::both(is_valid(target, position), is_valid(source, position)), [&] {
      const ir::Expr value = ir::cast(target.buffer->dtype, operation.read(source, position));
      const Place place = whole_element(tracer, {target.buffer, ir::indices_at(target, position)}, name, where);
      tracer.emit(ir::Atomic{op, place.buffer, place.indices, value}, where);
    });
  });
}

}  // namespace

Expr atomic_add(const Element& target, const Operand& value, AtomicOptions options) {
  return on_element("atomic_add", Op::add, target, value, options);
}
Expr atomic_max(const Element& target, const Operand& value, AtomicOptions options) {
  return on_element("atomic_max", Op::max, target, value, options);
}
Expr atomic_min(const Element& target, const Operand& value, AtomicOptions options) {
  return on_element("atomic_min", Op::min, target, value, options);
}

Expr atomic_exchange(const Element& target, const Operand& value, AtomicOptions options) {
  return on_element("atomic_exchange", Op::exchange, target, value, options);
}

Expr atomic_compare_exchange(const Element& target, const Operand& expected, const Operand& desired,
                             AtomicOptions options) {
  return on_element("atomic_compare_exchange", Op::exchange, target, desired, options, &expected);
}

void wait_at_least(const Element& flag, const Operand& value) {
  const Location where = term_of(value).where;
  Tracer& tracer = Tracer::current(where);
  const Place place = place_for("wait_at_least", tracer, flag, where);
  check_flag("wait_at_least", place.buffer, tracer, where);
  keep_blocks_in_order("wait_at_least", tracer.program().kernels.back(), where);
  tracer.emit(wait_for(place, to_type(place.buffer->dtype, term_of(value))), where);
}

Flags::Flags(const Operand& count, std::string_view name)
    : words_(alloc_global({count}, u64, name, term_of(count).where)) {}

void Flags::raise(const Operand& index) const {
  atomic_exchange(words_(index), {ir::raised_flag, term_of(index).where}, {.order = MemoryOrder::release});
}

// A warp's lanes wait side by side, so that several flags take no longer than one.
void Flags::take(const Operand& first, const Operand& count) const {
  const Location where = term_of(first).where;
  Tracer& tracer = Operation("Flags::take", where).tracer;
  keep_blocks_in_order("Flags::take", tracer.program().kernels.back(), where);
  const Operand lanes(layout::warp_size, where);
  for (auto lane : Parallel(lanes)) {
    for (auto round : Serial(ceildiv(count - lane, lanes))) {
      const Place flag = place_for("Flags::take", tracer, words_(first + round * lanes + lane), where);
      ir::Atomic take = wait_for(flag, ir::constant(u64, 0));
      take.op = Op::exchange;
      take.expected = ir::constant(u64, ir::raised_flag);
      tracer.emit(std::move(take), where);
    }
  }
}

void grid_barrier(Location where) {
  Tracer& tracer = Operation("grid_barrier", where).tracer;
  if (tracer.enclosing(ScopeKind::role) != nullptr)
    fail_at(where, "grid_barrier takes whole blocks, so it can't stand in a Role. Use two kernels.");
  const Place counter{arrival_counter(tracer, where), {ir::integer(0)}};
  ir::Expr blocks = ir::integer(1, i64);
  for (const ir::Expr& extent : tracer.program().kernels.back().grid) blocks = blocks * ir::cast(i64, extent);
  const ir::Var arrived = ir::make_var("arrived", i64);
  tracer.emit(ir::Atomic{Op::add, counter.buffer, counter.indices, ir::integer(1, i64), arrived, {.releases = true}},
              where);
  tracer.declare(arrived, where);
  tracer.emit(wait_for(counter, (ir::ref(arrived) / blocks + 1) * blocks), where);
}

void atomic_add(const Region& target, const Region& values, Location where) {
  on_region("atomic_add", Op::add, target, values, where);
}
void atomic_max(const Region& target, const Region& values, Location where) {
  on_region("atomic_max", Op::max, target, values, where);
}
void atomic_min(const Region& target, const Region& values, Location where) {
  on_region("atomic_min", Op::min, target, values, where);
}

}  // namespace tilejit::lang
