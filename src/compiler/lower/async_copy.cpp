#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/layout/coalesced.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/passes/loops.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// How many of the `width` elements from `indices` on are inside the source.
Expr present_count(const Region& source, const std::vector<Expr>& indices, int width) {
  Expr starts_inside = in_bounds(source.buffer, indices);
  for (std::size_t dim = 0; dim < indices.size(); ++dim) {
    const Axis& axis = source.axes[dim];
    if (axis.valid) starts_inside = both(starts_inside, less(indices[dim] - axis.start, axis.valid));
  }
  Expr count = integer(width);
  const auto limit = [&](const Expr& remaining) {
    if (!is_multiple(remaining, width)) count = minimum(count, remaining);
  };
  const Axis& last = source.axes.back();
  limit(source.buffer->shape.back() - indices.back());
  if (last.valid) limit(last.valid - (indices.back() - last.start));
  return select(starts_inside, count, integer(0));
}

}  // namespace

void lower_async_copy(Context& context, const AsyncCopy& async) {
  const Copy& copy = async.copy;
  const int element_bytes = size_of(copy.source.buffer->dtype);
  context.comment("copy " + passes::describe(copy));
  const Expr inside = simplify(in_bounds(copy.target));
  context.check(inside, outside_message(copy.target.buffer));

  std::vector<int> runs = shape_of(copy.source);
  runs.back() /= async.width;
  const auto steps = layout::coalesced_layout(runs, context.schedule().kernel.threads, 1, count_of(runs) - 1);
  const std::vector<bool> unrolled(runs.size(), layout::slot_count(steps.registers) <= 32);
  context.when(is_first_replica(context, steps), [&] {
    for_each_step(context, steps, unrolled, [&](const Step& step) {
      std::vector<Expr> position = step.position;
      position.back() = position.back() * async.width;
      const std::vector<Expr> from = indices_at(copy.source, position);
      const std::vector<Expr> to = indices_at(copy.target, position);
      context.when(both(step.is_inside, is_true(inside) ? inside : in_bounds(copy.target.buffer, to)), [&] {
        context.emit(thread::AsyncCopy{address_of(context, copy.target.buffer, to),
                                       address_of(context, copy.source.buffer, from), async.width * element_bytes,
                                       simplify(present_count(copy.source, from, async.width) * element_bytes)});
      });
    });
  });
}

}  // namespace tilejit::lower
