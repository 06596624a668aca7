#include "compiler/lower/runs.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/lower/addressing.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// Moves the elements from `offset` in the run on: `width` of them if `wide`, else one.
using Access = std::function<void(bool wide, const Expr& offset, const thread::Address&, const Expr& guard)>;

void for_each_access(Context& context, const Run& run, const Expr& guard, const Access& access) {
  const auto indices_at = [&](const Expr& offset) {
    std::vector<Expr> indices = run.first;
    indices.back() = indices.back() + offset;
    return indices;
  };
  const auto inside_at = [&](const Expr& offset) { return in_bounds(run.buffer, indices_at(offset)); };
  const auto move = [&](bool wide, const Expr& offset, const Expr& condition) {
    access(wide && run.width > 1, simplify(offset), address_of(context, run.buffer, indices_at(offset)),
           simplify(condition));
  };
  context.repeat("part", run.count / run.width, [&](const Expr& part) {
    const Expr offset = part * run.width;
    const Expr starts_inside = both(guard, inside_at(offset));
    const Expr ends_inside = less(run.first.back() + offset + (run.width - 1), run.buffer->shape.back());
    if (run.buffer->space == Space::shared)
      context.check(either(negation(guard), both(inside_at(offset), ends_inside)), outside_message(run.buffer));
    if (run.is_lucky) {
      // The row may start or end within the access.
      const Expr column = run.first.back() + offset;
      const Expr is_whole = both(starts_inside, less(column, run.buffer->shape.back() - (run.width - 1)));
      const Expr meets_row = both(less(integer(-run.width), column), less(column, run.buffer->shape.back()));
      move(true, offset, is_whole);
      context.when(both(both(guard, meets_row), negation(is_whole)), [&] {
        context.repeat("v", run.width, [&](const Expr& lane) { move(false, offset + lane, inside_at(offset + lane)); });
      });
    } else if (is_multiple(run.buffer->shape.back(), run.width)) {
      move(true, offset, starts_inside);
    } else {
      // The row may end within the access.
      move(true, offset, both(starts_inside, ends_inside));
      context.when(both(starts_inside, negation(ends_inside)), [&] {
        context.repeat("v", run.width - 1,
                       [&](const Expr& lane) { move(false, offset + lane, inside_at(offset + lane)); });
      });
    }
  });
}

}  // namespace

int widest_access(const Context& context, const Buffer& buffer, const Expr& column, int count) {
  int width = std::min(count, row_alignment(context, buffer) / size_of(buffer->dtype));
  while (width > 1 && !is_multiple(column, width)) width /= 2;
  return width;
}

void read_run(Context& context, const Run& run, const thread::Registers& target) {
  const DType dtype = run.buffer->dtype;
  const auto read = [&](bool wide, const Expr& offset, const thread::Address& address, const Expr& guard) {
    if (wide)
      return context.emit(thread::ReadVector{advanced(target, offset), address, run.width * size_of(dtype), guard});
    const Var value = make_var(run.buffer->name + "_value", dtype);
    context.emit(thread::Read{value, address, guard});
    context.emit(thread::Assign{advanced(target, offset), ref(value)});
  };
  for_each_access(context, run, boolean(true), read);
}

void write_run(Context& context, const Run& run, const thread::Registers& source, const Expr& guard) {
  const auto write = [&](bool wide, const Expr& offset, const thread::Address& address, const Expr& wanted) {
    const thread::Registers from = advanced(source, offset);
    if (wide) return context.emit(thread::WriteVector{address, from, run.width * size_of(run.buffer->dtype), wanted});
    context.emit(thread::Write{address, load(from.array, {from.index}), wanted});
  };
  for_each_access(context, run, guard, write);
}

void add_run(Context& context, const Run& run, const thread::Registers& source, const Expr& guard) {
  const auto add = [&](bool wide, const Expr& offset, const thread::Address& address, const Expr& wanted) {
    const thread::Registers from = advanced(source, offset);
    if (wide) return context.emit(thread::AddVector{address, from, run.width * size_of(run.buffer->dtype), wanted});
    context.emit(thread::Atomic{Op::add, address, load(from.array, {from.index}), wanted});
  };
  for_each_access(context, run, guard, add);
}

bool converts_in_pairs(const Context& context, DType from, DType to, int count) {
  const bool is_half = to == DType::f16 || to == DType::bf16;
  const bool rounds_to_fp8 = from == DType::f32 && (to == DType::e4m3 || to == DType::e5m2) && count % 4 == 0;
  const bool widens_fp8 = from == DType::e4m3 && (is_half || to == DType::f32);
  return (from == DType::f32 && is_half) ||
         (context.schedule().target.has(Feature::fp8_conversion) && (rounds_to_fp8 || widens_fp8));
}

thread::Registers converted(Context& context, const thread::Registers& source, DType dtype, int count) {
  if (source.array->dtype == dtype) return source;
  thread::Registers result{context.declare(fmt::format("as_{}", dtype), dtype, count), integer(0)};
  if (converts_in_pairs(context, source.array->dtype, dtype, count)) {
    context.emit(thread::Move{result, source, count});
  } else {
    context.repeat("v", count, [&](const Expr& lane) {
      context.emit(
          thread::Assign{advanced(result, lane), cast(dtype, load(source.array, {advanced(source, lane).index}))});
    });
  }
  return result;
}

thread::Registers advanced(const thread::Registers& registers, const Expr& by) {
  return {registers.array, simplify(registers.index + by)};
}

}  // namespace tilejit::lower
