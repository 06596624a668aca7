#include "compiler/lang/regions.hpp"

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/control.hpp"
#include "compiler/lang/declarations.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

/// The region at `origin` whose trailing dimensions have the shape of `other`.
ir::Region spread(const Operation& operation, ir::Region origin, const ir::Region& other) {
  const std::vector<int> shape = ir::shape_of(squeezed(other, origin.axes.size()));
  if (shape.size() > origin.axes.size()) {
    fail_at(operation.where, "{}: {}, which has more dimensions than {}. Index the extra ones.", operation.name,
            describe_shape(other), describe(origin.buffer));
  }
  auto axis = origin.axes.end() - std::ssize(shape);
  for (const int extent : shape) {
    axis->size = extent;
    axis->kept = true;
    ++axis;
  }
  return origin;
}

}  // namespace

Operation::Operation(std::string_view operation, Location location)
    : name(operation), where(location), tracer(Tracer::current(location)) {
  tracer.require_block_level(name, where);
}

ir::Region Operation::region(const Box& box) const {
  const ir::Buffer& buffer = box.region.buffer;
  tracer.check_visible(buffer, where);
  if (box.is_origin) {
    fail_at(where, "{}: an element of {} stands where a region is needed. Give its extents with slice() or all.", name,
            describe(buffer));
  }
  check_tile_size(ir::shape_of(box.region), fmt::format("{}: the region of {}", name, buffer->name), where);
  return box.region;
}

ir::Region Operation::tile_region(const Box& box) const {
  const ir::Buffer& buffer = box.region.buffer;
  if (buffer->space == ir::Space::global) {
    fail_at(where, "{}: {} is in global memory. Go through a shared tile or a fragment, with copy.", name,
            describe(buffer));
  }
  if (std::ranges::any_of(box.region.axes, [](const ir::Axis& axis) { return axis.valid != nullptr; })) {
    fail_at(where, "{}: a slice of {} can't have a valid count here. Copy it to a padded tile first.", name,
            describe(buffer));
  }
  return region(box);
}

std::pair<ir::Region, ir::Region> Operation::pair(const Box& first, const Box& second) const {
  if (first.is_origin && second.is_origin) {
    fail_at(where, "{}: both sides are elements, so neither gives a shape. Use slice() or all on one of them.", name);
  }
  tracer.check_visible(first.region.buffer, where);
  tracer.check_visible(second.region.buffer, where);
  const ir::Region a = first.is_origin ? spread(*this, first.region, region(second)) : region(first);
  const ir::Region b = second.is_origin ? spread(*this, second.region, a) : region(second);
  if (ir::shape_of(a) == ir::shape_of(b)) return {a, b};

  std::pair result{squeezed(a, 1), squeezed(b, 1)};
  if (ir::shape_of(result.first) != ir::shape_of(result.second)) {
    fail_at(where, "{}: {} but {}; apart from extents of 1, the shapes must match.", name, describe_shape(a),
            describe_shape(b));
  }
  return result;
}

void Operation::in_parallel(const std::vector<int>& shape,
                            const std::function<void(const std::vector<ir::Expr>&)>& body) const {
  Scope& loop = open_parallel(tracer, shape, std::string(name), where);
  detail::Iteration iteration(loop);
  std::vector<ir::Expr> position;
  for (const Counter& counter : loop.counters) position.push_back(ir::ref(counter.var));
  body(position);
  ++iteration;
}

void Operation::only_if(const ir::Expr& condition, const std::function<void()>& body) const {
  if (ir::is_true(condition)) return body();
  detail::Iteration iteration(open_branch(tracer, condition, where));
  body();
  ++iteration;
}

int Operation::dimension(const ir::Region& source, int dim) const {
  const int rank = count_of(ir::shape_of(source));
  if (dim < -rank || dim >= rank)
    fail_at(where, "{}: dim is {} but {}; it must be from {} to {}.", name, dim, describe_shape(source), -rank,
            rank - 1);
  return dim < 0 ? dim + rank : dim;
}

ir::Region Operation::reduction_target(const ir::Region& source, int dim, const Box& box) const {
  // An element is a target in its own right here, and the origin of nothing larger.
  ir::Region target = tile_region({with_a_dimension(box.region)});
  std::vector<int> kept = ir::shape_of(source);
  kept[dim] = 1;
  std::vector<int> dropped = kept;
  dropped.erase(dropped.begin() + dim);
  if (const std::vector<int> shape = ir::shape_of(target); shape != kept && shape != dropped) {
    fail_at(where, "{}: {}, so reducing dimension {} gives {}{}, but {}.", name, describe_shape(source), dim,
            dropped.empty() ? "" : describe(dropped) + " or ", describe(kept), describe_shape(target));
  }
  return target;
}

void Operation::check_holds_positions(const ir::Region& indices, int extent) const {
  const DType dtype = indices.buffer->dtype;
  if (!is_integer(dtype) || ir::as_integer(ir::integer(extent - 1, dtype)) != extent - 1)
    fail_at(where, "{}: {} can't hold positions up to {}. Use i32.", name, describe(indices.buffer), extent - 1);
}

ir::Region Operation::temporary(std::string label, DType dtype, const std::vector<int>& shape, ir::Space space) const {
  const ir::Buffer tile =
      ir::make_buffer(std::move(label), is_packed(dtype) ? arithmetic_type(dtype) : dtype, space, shape, where);
  tracer.declare(tile);
  return ir::whole(tile);
}

ir::Expr Operation::read(const ir::Region& region, const Position& position) const {
  return read_element(tracer, {region.buffer, ir::indices_at(region, position)}, where);
}

void Operation::write(const ir::Region& region, const Position& position, const ir::Expr& value) const {
  only_if(is_valid(region, position), [&] {
    write_element(tracer, {region.buffer, ir::indices_at(region, position)}, ir::cast(region.buffer->dtype, value),
                  where);
  });
}

void Operation::copy(ir::Region source, ir::Region target, ir::Expr pad, bool allow_tma, ir::Expr read_once) const {
  for (const ir::Region* region : {&source, &target}) check_tile_region(*region, tracer.scope(), where);
  const DType dtype = target.buffer->dtype;
  const ir::Expr zero = ir::constant(dtype, 0);
  if (!pad) {
    const ir::Expr outside = outside_value(tracer, source.buffer);
    pad = ir::cast(dtype, outside ? outside : ir::constant(source.buffer->dtype, 0));
  }
  if (const auto from = as_bytes(tracer, source), to = as_bytes(tracer, target);
      from && to && source.buffer->dtype == dtype && ir::same(pad, zero)) {
    return copy(*from, *to, ir::constant(u8, 0), allow_tma, read_once);
  }
  if (const int count = elements_in_byte(dtype);
      count > 1 && source.buffer->dtype == dtype && ir::same(pad, zero) && as_bytes(tracer, target)) {
    // A column such as a counter's may turn out to start a byte, at the latest on the GPU.
    ir::Region rounded = source;
    const ir::Expr start = source.axes.back().start;
    rounded.axes.back().start = ir::apply(ir::Op::floor_div, {start, ir::integer(count)}) * count;
    if (!ir::as_integer(start) && as_bytes(tracer, rounded) &&
        !reaches(tracer, source.buffer, tracer.root_of(target.buffer))) {
      const ir::Expr is_whole = ir::is_zero(ir::apply(ir::Op::floor_mod, {start, ir::integer(count)}));
      only_if(is_whole, [&] { copy(rounded, target, pad, allow_tma, read_once); });
      return only_if(ir::negation(is_whole), [&] { copy_elements(source, target, pad); });
    }
  }
  if (const auto from = as_box(tracer, source), to = as_box(tracer, target); from && to)
    return tracer.emit(ir::Copy{*from, *to, std::move(pad), allow_tma, std::move(read_once), where}, where);

  const ir::Buffer written = tracer.root_of(target.buffer);
  if (reaches(tracer, source.buffer, written)) {
    const ir::Region moved = temporary("moved", dtype, ir::shape_of(source));
    copy(source, moved, ir::cast(moved.buffer->dtype, pad));
    return copy(moved, target);
  }
  copy_elements(source, target, pad);
}

void Operation::copy_elements(const ir::Region& source, const ir::Region& target, const ir::Expr& pad) const {
  const DType dtype = target.buffer->dtype;
  in_parallel(ir::shape_of(target), [&](const Position& at) {
    ir::Expr present = is_valid(source, at);
    if (source.buffer->space == ir::Space::global &&
        !ir::same(pad, ir::cast(dtype, ir::constant(source.buffer->dtype, 0))))
      present = ir::both(present, is_inside(tracer, {source.buffer, ir::indices_at(source, at)}));
    write(target, at, ir::select(present, ir::cast(dtype, read(source, at)), pad));
  });
}

ir::Region Operation::readable(const ir::Region& source, ir::Space space) const {
  check_tile_region(source, tracer.scope(), where);
  if (auto box = as_box(tracer, source)) return *std::move(box);
  ir::Region values = temporary(source.buffer->name + "_values", source.buffer->dtype, ir::shape_of(source), space);
  copy(source, values);
  return values;
}

void Operation::writing(const ir::Region& target, bool reads_it,
                        const std::function<void(const ir::Region&)>& work) const {
  check_tile_region(target, tracer.scope(), where);
  if (const auto box = as_box(tracer, target)) return work(*box);
  const ir::Region values = temporary(target.buffer->name + "_values", target.buffer->dtype, ir::shape_of(target));
  if (reads_it) copy(target, values);
  work(values);
  copy(values, target);
}

Position with_index(Position position, int dim, const ir::Expr& index) {
  position[dim] = index;
  return position;
}

ir::Region squeezed(ir::Region region, std::size_t rank) {
  std::size_t kept = ir::shape_of(region).size();
  for (ir::Axis& axis : region.axes) {
    if (kept <= rank || !axis.kept || axis.size != 1) continue;
    axis.kept = false;
    --kept;
  }
  return region;
}

ir::Region with_a_dimension(ir::Region region) {
  if (ir::shape_of(region).empty()) region.axes.back().kept = true;
  return region;
}

ir::Expr is_valid(const ir::Region& region, const std::vector<ir::Expr>& position) {
  ir::Expr condition = ir::boolean(true);
  auto next = position.begin();
  for (const ir::Axis& axis : region.axes) {
    const ir::Expr offset = axis.kept ? *next++ : ir::integer(0);
    if (axis.valid) condition = ir::both(condition, ir::less(offset, axis.valid));
  }
  return condition;
}

std::string describe_shape(const ir::Region& region) {
  const std::vector<int> shape = ir::shape_of(region);
  const bool is_whole = shape.size() == region.axes.size() && ir::is_whole(region);
  return fmt::format("{}{} is {}", is_whole ? "" : "the region of ", region.buffer->name, describe(shape));
}

}  // namespace tilejit::lang
