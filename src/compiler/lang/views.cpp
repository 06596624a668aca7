#include "compiler/lang/views.hpp"

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/types.hpp"

namespace tilejit::lang {
namespace {

DType unsigned_like(DType dtype) {
  constexpr std::array widths{u2, u4, u8, u16, u32, u64};
  return *std::ranges::find(widths, bits_of(dtype), bits_of);
}

ir::Expr shifted(ir::Op direction, const ir::Expr& bits, const ir::Expr& count) {
  return ir::apply(direction, {bits, ir::cast(bits->dtype, count)});
}

void check_within_tile(const Tracer& tracer, const Place& element, Location where) {
  if (tracer.view_of(element.buffer) == nullptr) return;
  ir::Region region{element.buffer, {}};
  for (const ir::Expr& index : element.indices) region.axes.push_back({.start = index, .kept = false});
  check_tile_region(region, tracer.scope(), where);
}

/// The first of the `count` narrower elements that hold one. A wild index mustn't wrap back inside.
ir::Expr first_part(const ir::Expr& index, int count) {
  const ir::Interval range = ir::range_of(index), any;
  if (range.min > any.min / count && range.max < any.max / count) return index * count;
  // Neighbours are clamped together, so that they keep their wide accesses.
  constexpr int run = 64;
  const ir::Expr runs = ir::apply(ir::Op::floor_div, {index, ir::integer(run)});
  const ir::Expr clamped = ir::maximum(ir::minimum(runs, ir::integer(any.max / count / run)), ir::integer(-1));
  return (clamped * run + ir::apply(ir::Op::floor_mod, {index, ir::integer(run)})) * count;
}

void check_writable(const Tracer& tracer, const ir::Buffer& buffer, Location where) {
  for (const View* view = tracer.view_of(buffer); view != nullptr; view = tracer.view_of(view->parent)) {
    if (view->is_read_only)
      fail_at(where, "{} can only be read, since it shows an element many times.", describe(buffer));
    if (view->indices && reaches(tracer, view->indices, tracer.root_of(buffer)))
      fail_at(where, "this scatter into {} could overwrite its own indices. Copy them to another tile first.",
              describe(buffer));
  }
}

/// Its last index is the place within an element. `join_packed_stores` replaces the stores to it.
ir::Buffer parts_of(Tracer& tracer, const ir::Buffer& root, const ir::Buffer& shown) {
  ir::BufferNode parts{shown->name, shown->dtype, root->space, root->shape, shown->where};
  parts.shape.push_back(ir::integer(bits_of(root->dtype) / bits_of(shown->dtype)));
  return tracer.declare_view(std::move(parts), {root});
}

}  // namespace

Position with_last(Position indices, const ir::Expr& last) {
  indices.back() = last;
  return indices;
}

ir::Expr to_bits(const ir::Expr& value) {
  return ir::cast(bits_of(value->dtype) == 64 ? u64 : u32, ir::reinterpret(unsigned_like(value->dtype), value));
}

ir::Expr from_bits(DType dtype, const ir::Expr& bits) {
  return is_integer(dtype) ? ir::cast(dtype, bits) : ir::reinterpret(dtype, ir::cast(unsigned_like(dtype), bits));
}

Place place_of(const Tracer& tracer, Place element) {
  for (const View* view = nullptr; (view = tracer.view_of(element.buffer)) != nullptr && view->place;)
    element = {view->parent, view->place(element.indices)};
  return element;
}

ir::Expr is_inside(const Tracer& tracer, const Place& element) {
  const auto [buffer, indices] = place_of(tracer, element);
  const View* view = tracer.view_of(buffer);
  const ir::Expr inside = ir::in_bounds(buffer, indices);
  return view == nullptr ? inside
                         : ir::both(inside, is_inside(tracer, {view->parent, with_last(indices, ir::integer(0))}));
}

ir::Expr read_element(Tracer& tracer, const Place& element, Location where) {
  const auto [buffer, indices] = place_of(tracer, element);
  const View* view = tracer.view_of(buffer);
  if (view == nullptr) return tracer.read(buffer, indices, where);
  const auto bits_at = [&, &indices = indices](const ir::Expr& last) {
    return to_bits(read_element(tracer, {view->parent, with_last(indices, last)}, where));
  };
  const ir::Expr& last = indices.back();
  const int own = bits_of(buffer->dtype), held = bits_of(view->parent->dtype);
  if (own == held || view->is_unpacked()) return from_bits(buffer->dtype, bits_at(last));
  if (own < held) {
    const int count = held / own;
    return from_bits(buffer->dtype, shifted(ir::Op::shift_right, bits_at(last / count), last % count * own));
  }
  ir::Expr joined = ir::integer(0, own == 64 ? u64 : u32);
  for (int part = 0; part < own / held; ++part) {
    const ir::Expr bits = ir::cast(joined->dtype, bits_at(first_part(last, own / held) + part));
    joined = ir::apply(ir::Op::bit_or, {joined, shifted(ir::Op::shift_left, bits, ir::integer(part * held))});
  }
  return tracer.bounded(from_bits(buffer->dtype, joined), where);
}

void write_element(Tracer& tracer, const Place& element, const ir::Expr& value, Location where) {
  check_writable(tracer, element.buffer, where);
  check_within_tile(tracer, element, where);
  const auto [buffer, indices] = place_of(tracer, element);
  const View* view = tracer.view_of(buffer);
  if (view == nullptr) return tracer.emit(ir::Store{buffer, indices, value}, where);

  const DType holder = view->parent->dtype;
  const ir::Expr& last = indices.back();
  const int own = bits_of(buffer->dtype), held = bits_of(holder);
  if (own == held || view->is_unpacked()) {
    write_element(tracer, {view->parent, indices}, from_bits(holder, to_bits(value)), where);
  } else if (own > held) {
    const ir::Expr bits = tracer.named("bits", to_bits(value), where);
    for (int part = 0; part < own / held; ++part) {
      write_element(tracer, {view->parent, with_last(indices, first_part(last, own / held) + part)},
                    from_bits(holder, shifted(ir::Op::shift_right, bits, ir::integer(part * held))), where);
    }
  } else {
    if (tracer.enclosing(ScopeKind::parallel) == nullptr) {
      fail_at(where,
              "this stores part of a {} of {}, whose rest another thread may write. Store whole rows, by copy or in a "
              "Parallel loop.",
              holder == u8 ? "byte" : "word", describe(buffer));
    }
    Place word =
        whole_element(tracer, {view->parent, with_last(indices, last / (held / own))}, "a narrower store", where);
    word.indices.push_back(last % (held / own));
    tracer.emit(ir::Store{parts_of(tracer, word.buffer, buffer), word.indices, value}, where);
  }
}

Place whole_element(const Tracer& tracer, const Place& element, std::string_view what, Location where) {
  check_writable(tracer, element.buffer, where);
  Place place = place_of(tracer, element);
  if (tracer.view_of(place.buffer) != nullptr)
    fail_at(where, "{} can't go through the reinterpreted view {}. Use what it views.", what, describe(place.buffer));
  return place;
}

ir::Buffer storage_of(const Tracer& tracer, const ir::Buffer& tile, std::string_view what, Location where) {
  const View* view = tracer.view_of(tile);
  if (view != nullptr && !view->is_declared)
    fail_at(where, "{}: {} is a view. Name the tile that it views.", what, describe(tile));
  return view != nullptr ? view->parent : tile;
}

bool reaches(const Tracer& tracer, const ir::Buffer& buffer, const ir::Buffer& root) {
  const View* view = tracer.view_of(buffer);
  if (view == nullptr) return buffer == root;
  return reaches(tracer, view->parent, root) || (view->indices && reaches(tracer, view->indices, root));
}

std::optional<ir::Region> as_box(const Tracer& tracer, const ir::Region& region, bool reversed) {
  if (tracer.view_of(region.buffer) == nullptr) return reversed ? std::nullopt : std::optional(region);
  for (const View* view = tracer.view_of(region.buffer); view != nullptr; view = tracer.view_of(view->parent)) {
    if (!view->place || view->indices || view->is_read_only) return std::nullopt;
  }

  // The simplifier mustn't rebuild a load, which the tracer knows by its address.
  std::vector<std::pair<ir::Var, ir::Expr>> loads;
  const std::function<ir::Expr(const ir::Expr&)> without_loads = [&](const ir::Expr& expr) {
    if (expr->op == ir::Op::load) return ir::ref(loads.emplace_back(ir::make_var("loaded", expr->dtype), expr).first);
    Position operands;
    for (const ir::Expr& operand : expr->operands) operands.push_back(without_loads(operand));
    return ir::with_operands(expr, std::move(operands));
  };
  Position indices;
  std::vector<std::pair<ir::Var, const ir::Axis*>> sides;
  for (const ir::Axis& axis : region.axes) {
    if (axis.valid && !axis.kept) return std::nullopt;
    indices.push_back(without_loads(axis.start));
    if (axis.kept)
      indices.back() = indices.back() + ir::ref(sides.emplace_back(ir::make_index("i", axis.size), &axis).first);
  }
  if (reversed) std::ranges::reverse(sides);

  const Place place = place_of(tracer, {region.buffer, indices});
  ir::Region box{place.buffer, {}};
  auto next = sides.begin();
  for (const ir::Expr& index : place.indices) {
    ir::Axis axis{.start = ir::simplify(index), .kept = false};
    if (next != sides.end() && ir::uses(axis.start, next->first)) {
      axis = {ir::simplify(axis.start - ir::ref(next->first)), next->second->size, true, next->second->valid};
      ++next;
    }
    if (std::ranges::any_of(sides, [&](const auto& side) { return ir::uses(axis.start, side.first); }))
      return std::nullopt;
    axis.start = ir::rewrite(axis.start, [&](const ir::Expr& node) {
      const auto load = std::ranges::find(loads, node->var, &std::pair<ir::Var, ir::Expr>::first);
      return load != loads.end() ? load->second : node;
    });
    box.axes.push_back(std::move(axis));
  }
  return next == sides.end() ? std::optional(std::move(box)) : std::nullopt;
}

std::optional<ir::Region> as_bytes(const Tracer& tracer, const ir::Region& region) {
  const View* view = tracer.view_of(region.buffer);
  if (view == nullptr || view->place || view->parent->dtype != u8 || view->is_unpacked()) return std::nullopt;
  const int count = elements_in_byte(region.buffer->dtype);
  const ir::Axis& row = region.axes.back();
  if (count == 1 || row.size % count != 0 || !ir::is_multiple(row.start, count) ||
      (row.valid && !ir::is_multiple(row.valid, count)))
    return std::nullopt;
  ir::Region bytes{view->parent, region.axes};
  bytes.axes.back() = {row.start / count, row.size / count, true, row.valid ? row.valid / count : nullptr};
  return bytes;
}

ir::Buffer gathered(Tracer& tracer, const ir::Buffer& buffer, int dim, const ir::Region& indices, Location where) {
  ir::BufferNode shown{buffer->name, buffer->dtype, buffer->space, buffer->shape, buffer->where};
  shown.shape[dim] = ir::integer(ir::shape_of(indices).front());
  // Rows of packed elements are gathered as bytes.
  if (const View* view = tracer.view_of(buffer); view != nullptr && !view->place && dim + 1 < count_of(buffer->shape)) {
    View retyped = *view;
    retyped.parent = gathered(tracer, view->parent, dim, indices, where);
    return tracer.declare_view(std::move(shown), std::move(retyped));
  }
  const auto place = [&tracer, dim, indices, where](Position at) {
    const Position position{at[dim]};
    const Place entry{indices.buffer, ir::indices_at(indices, position)};
    // An index that isn't there leads nowhere.
    ir::Expr is_there = is_valid(indices, position);
    if (entry.buffer->space == ir::Space::global) is_there = ir::both(is_there, is_inside(tracer, entry));
    at[dim] = ir::select(is_there, to_index({read_element(tracer, entry, where), false, where}, "a gather's index"),
                         ir::integer(-1));
    return at;
  };
  return tracer.declare_view(std::move(shown), {.parent = buffer, .place = place, .indices = indices.buffer});
}

}  // namespace tilejit::lang
