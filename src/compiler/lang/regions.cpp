#include "compiler/lang/regions.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/control.hpp"
#include "compiler/lang/declarations.hpp"
#include "compiler/lang/describe.hpp"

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
  detail::Trip trip(loop);
  std::vector<ir::Expr> position;
  for (const Counter& counter : loop.counters) position.push_back(ir::ref(counter.var));
  body(position);
  ++trip;
}

void Operation::only_if(const ir::Expr& condition, const std::function<void()>& body) const {
  if (ir::is_true(condition)) return body();
  detail::Trip trip(open_branch(tracer, condition, where));
  body();
  ++trip;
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
