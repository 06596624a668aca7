#include "compiler/lower/async_copy.hpp"

#include <bit>

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/layout/coalesced.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/channels.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/lower/scalar.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// How many of the `width` elements from `indices` on are inside the source. A null index is known to be inside.
Expr present_count(const Region& source, const std::vector<Expr>& indices, int width) {
  Expr starts_inside = boolean(true);
  for (std::size_t dim = 0; dim < indices.size(); ++dim) {
    if (indices[dim]) starts_inside = both(starts_inside, in_bounds(source.buffer, dim, indices[dim]));
  }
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

void emit_run(Context& context, const AsyncCopy& async, const std::vector<Expr>& from, const std::vector<Expr>& to,
              const Expr& count) {
  const Copy& copy = async.copy;
  const int element_bytes = size_of(copy.source.buffer->dtype);
  context.emit(thread::AsyncCopy{address_of(context, copy.target.buffer, to),
                                 address_of(context, copy.source.buffer, from), async.width * element_bytes,
                                 simplify(count * element_bytes),
                                 async.channel ? full_barrier(context, async.channel, async.slot) : thread::Address{}});
}

/// With more, a thread's rows stay a loop.
constexpr int most_unrolled_rows = 8;

}  // namespace

void lower_async_copy(Context& context, const AsyncCopy& async) {
  if (async.is_gather()) return GatherLowering(context, async).issue();
  const Copy& copy = async.copy;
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
      context.when(both(step.is_inside, is_true(inside) ? inside : in_bounds(copy.target.buffer, to)),
                   [&] { emit_run(context, async, from, to, present_count(copy.source, from, async.width)); });
    });
  });
}

GatherLowering::GatherLowering(Context& context, const AsyncCopy& gather)
    : context_(context), gather_(gather), rows_(shape_of(gather.copy.target)), runs_(rows_.back() / gather.width) {
  rows_.pop_back();
  const int threads = context.schedule().kernel.threads, rows = static_cast<int>(product(rows_));
  const int in_line = 128 / (gather.width * size_of(gather.copy.pad->dtype));
  across_ =
      std::gcd(threads, static_cast<int>(std::bit_ceil(unsigned(std::min(runs_, std::max(in_line, threads / rows))))));
  row_steps_ = ceil_div(rows, threads / across_);
  if (row_steps_ > most_unrolled_rows) return;
  for (const Axis& axis : gather.copy.source.axes) load_indices_in(axis.start);
}

void GatherLowering::load_indices_in(const Expr& expr) {
  if (!has_load(expr) || loaded_.contains(expr)) return;
  if (uses(expr, gather_.position.back())) {
    // Only the first operand of these is sure to be evaluated.
    for (const Expr& operand : std::span(expr->operands).first(is_lazy(expr->op) ? 1 : expr->operands.size()))
      load_indices_in(operand);
    return;
  }
  if (expr->dtype != DType::i32 || make_var_for("", expr)->multiple > 1) return;  // the simplifier must see that
  const Buffer values = loaded_[expr] = context_.declare("gathered_index", DType::i32, row_steps_);
  for_each_row([&](const Expr& step, const std::vector<Expr>& row) {
    context_.emit(
        thread::Assign{{values, step}, ScalarLowering(context_, boolean(true)).value(at_position(expr, row))});
  });
}

void GatherLowering::for_each_row(const std::function<void(const Expr& step, const std::vector<Expr>& row)>& body) {
  const auto visit = [&](const Expr& step) {
    Expr rest = context_.thread() / across_ + step * (context_.schedule().kernel.threads / across_);
    context_.when(less(rest, integer(product(rows_))), [&] {
      std::vector<Expr> row(rows_.size());
      for (std::size_t dim = rows_.size(); dim-- > 0; rest = rest / rows_[dim]) row[dim] = simplify(rest % rows_[dim]);
      body(step, row);
    });
  };
  context_.repeat("row", row_steps_, visit,
                  row_steps_ > most_unrolled_rows ? thread::Unroll::automatic : thread::Unroll::fully);
}

Expr GatherLowering::at_position(Expr expr, const std::vector<Expr>& position) const {
  for (std::size_t dim = 0; dim < position.size(); ++dim) expr = substitute(expr, gather_.position[dim], position[dim]);
  return expr;
}

Expr GatherLowering::with_loaded_indices(const Expr& expr, const Expr& step) const {
  if (const auto found = loaded_.find(expr); found != loaded_.end()) return load(found->second, {step});
  std::vector<Expr> operands;
  for (const Expr& operand : expr->operands) operands.push_back(with_loaded_indices(operand, step));
  return with_operands(expr, std::move(operands));
}

void GatherLowering::issue() {
  const Copy& copy = gather_.copy;
  context_.comment("gather " + passes::describe(copy));
  const std::vector<Axis>& axes = copy.source.axes;
  for_each_row([&](const Expr& step, const std::vector<Expr>& row) {
    const auto index_at = [&](std::size_t dim, const std::vector<Expr>& position) {
      return ScalarLowering(context_, boolean(true))
          .value(at_position(with_loaded_indices(axes[dim].start, step), position));
    };
    // NVRTC would test the row's own indices again for each run, and keep all those predicates.
    std::vector<Expr> of_row(axes.size());
    Expr is_inside = boolean(true);
    for (std::size_t dim = 0; dim + 1 < axes.size(); ++dim) {
      if (axes[dim].valid || uses(axes[dim].start, gather_.position.back())) continue;
      of_row[dim] = index_at(dim, row);
      is_inside = both(is_inside, in_bounds(copy.source.buffer, dim, of_row[dim]));
    }
    const Expr row_is_inside = context_.bind("row_is_inside", is_inside);
    context_.repeat("run", ceil_div(runs_, across_), [&](const Expr& turn) {
      const Expr run = context_.thread() % across_ + turn * across_;
      context_.when(less(run, integer(runs_)), [&] {
        std::vector<Expr> position = row, from, untested;
        position.push_back(run % runs_);
        for (std::size_t dim = 0; dim < axes.size(); ++dim) {
          from.push_back(of_row[dim] ? of_row[dim] : index_at(dim, position));
          untested.push_back(of_row[dim] ? nullptr : from.back());
        }
        ScalarLowering scalar(context_, boolean(true));
        position.back() = position.back() * gather_.width;
        std::vector<Expr> to = indices_at(copy.target, position);
        for (Expr& index : to) index = scalar.value(index);
        emit_run(context_, gather_, from, to,
                 select(row_is_inside, present_count(copy.source, untested, gather_.width), integer(0)));
      });
    });
  });
}

}  // namespace tilejit::lower
