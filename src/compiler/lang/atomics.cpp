#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/types.hpp"

namespace tilejit::lang {
namespace {

using ir::Op;

void check_target(std::string_view name, const ir::Buffer& buffer, Location where) {
  if (buffer->space == ir::Space::fragment) {
    fail_at(where, "{}: {} is a fragment. Atomics work on tensors and shared tiles.", name, describe(buffer));
  }
  if (size_of(buffer->dtype) < (is_float(buffer->dtype) ? 2 : 4)) {
    fail_at(where, "{}: {} has no atomics. Use f16, bf16 or a type of 32 or 64 bits.", name, describe(buffer));
  }
}

void check_flag(std::string_view what, const ir::Buffer& buffer, const Tracer& tracer, Location where) {
  tracer.require_block_level(what, where);
  if (buffer->space != ir::Space::global || !is_integer(buffer->dtype) || size_of(buffer->dtype) < 4) {
    fail_at(where, "{} can't use {} as a flag. Use a tensor or a workspace of 32- or 64-bit integers.", what,
            describe(buffer));
  }
}

/// A waiting block holds its SM, so it may count only on blocks that were started before it.
void keep_blocks_in_order(ir::Kernel& kernel, Location where) {
  const std::string_view obstacle = kernel.persistent    ? "is Persistent. Use a Kernel of sm_count() blocks"
                                    : kernel.cluster > 1 ? "has clusters. Use a cluster of 1"
                                    : kernel.order == ir::BlockOrder::grouped ? "is grouped. Use BlockOrder::linear"
                                                                              : "";
  if (!obstacle.empty()) {
    fail_at(where, "wait_at_least needs blocks that start one by one in the grid's order, but the kernel at {} {}.",
            to_string(kernel.where), obstacle);
  }
  kernel.order = ir::BlockOrder::linear;
}

Expr on_element(std::string_view name, Op op, const Element& element, const Operand& value, AtomicOptions options) {
  const ir::Expr target = Access::term(element).node;
  const Location where = term_of(value).where;  // the element may have been named on another line
  const ir::Buffer& buffer = target->buffer;
  Tracer& tracer = Tracer::current(where);
  tracer.check_visible(target, where);
  check_target(name, buffer, where);
  const ir::Ordering order{
      .acquires = options.order == MemoryOrder::acquire || options.order == MemoryOrder::acquire_release,
      .releases = options.order == MemoryOrder::release || options.order == MemoryOrder::acquire_release};
  if (order) check_flag(fmt::format("{} with an order", name), buffer, tracer, where);
  const ir::Var previous = ir::make_var("previous", buffer->dtype);
  tracer.emit(ir::Atomic{op, buffer, target->operands, to_type(buffer->dtype, term_of(value)), previous, order}, where);
  tracer.declare(previous, where);
  return Access::expr(ir::ref(previous));
}

void on_region(std::string_view name, Op op, const Region& into, const Region& from, Location where) {
  const Operation operation(name, where);
  Tracer& tracer = operation.tracer;
  const auto [target, source] = operation.pair(Access::box(into), Access::box(from));
  check_target(name, target.buffer, operation.where);
  if (source.buffer == target.buffer) {
    fail_at(operation.where, "{}: {} holds both the target and the values. Copy the values to another tile first.",
            name, describe(target.buffer));
  }
  check_tile_region(target, tracer.scope(), operation.where);
  check_tile_region(source, tracer.scope(), operation.where);

  operation.in_parallel(ir::shape_of(target), [&](const std::vector<ir::Expr>& position) {
    operation.only_if(ir::both(is_valid(target, position), is_valid(source, position)), [&] {
      const ir::Expr value = tracer.read(source.buffer, ir::indices_at(source, position), operation.where);
      tracer.emit(
          ir::Atomic{op, target.buffer, ir::indices_at(target, position), ir::cast(target.buffer->dtype, value)},
          operation.where);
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

void wait_at_least(const Element& flag, const Operand& value) {
  const ir::Expr element = Access::term(flag).node;
  const Location where = term_of(value).where;
  Tracer& tracer = Tracer::current(where);
  tracer.check_visible(element, where);
  check_flag("wait_at_least", element->buffer, tracer, where);
  keep_blocks_in_order(tracer.program().kernels.back(), where);
  tracer.emit(ir::Atomic{.op = Op::max,
                         .buffer = element->buffer,
                         .indices = element->operands,
                         .value = to_type(element->buffer->dtype, term_of(value)),
                         .order = {.acquires = true},
                         .waits = true},
              where);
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
