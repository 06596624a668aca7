#include "compiler/lower/addressing.hpp"

#include <numeric>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

Expr shared_offset(const Context& context, const Buffer& tile, std::span<const Expr> indices, bool swizzle) {
  const layout::SharedLayout& layout = context.shared_layout(tile);
  Expr offset = integer(context.schedule().shared_offsets.at(tile));
  if (const passes::Schedule& schedule = context.schedule(); schedule.team_tiles.contains(tile))
    offset = offset + ref(schedule.team) * schedule.team_bytes;
  if (layout.slots > 0) {
    offset = offset + indices.front() * static_cast<int>(layout.slot_bytes());
    indices = indices.subspan(1);
  }
  if (layout.irregular) {
    const std::vector<Expr> element(indices.begin(), indices.end());
    return simplify(offset + layout::offset_of(*layout.irregular, element) * layout.element_bytes);
  }
  // `layout::as_strided` gives the same offsets. This form keeps the swizzle apart from the row, which hoists better.
  const int rank = count_of(indices);
  Expr matrix = integer(0);
  for (int dim = 0; dim < rank - 2; ++dim) matrix = matrix * layout.shape[dim] + indices[dim];
  const Expr row = rank > 1 ? indices[rank - 2] : integer(0);
  Expr in_row = indices.back() * layout.element_bytes;
  offset = offset + matrix * (layout.rows() * layout.row_bytes()) + row * layout.panel_bytes;
  if (layout.panel_bytes < layout.row_bytes()) {
    offset = offset + in_row / layout.panel_bytes * (layout.rows() * layout.panel_bytes);
    in_row = in_row % layout.panel_bytes;
  }
  if (swizzle && layout.swizzled) {
    const int chunks = layout.panel_bytes / 16;
    in_row = ((in_row / 16) ^ (row / (8 / chunks) % chunks)) * 16 + in_row % 16;
  }
  return simplify(offset + in_row);
}

void walk(Context& context, const layout::FragmentLayout& layout, const std::vector<bool>& unrolled, int digits_left,
          std::vector<Expr> offset, const std::function<void(const Step&)>& body) {
  if (digits_left > 0) {
    const layout::Digit& digit = layout.registers[digits_left - 1];
    const auto step = [&](const Expr& value) {
      std::vector<Expr> moved = offset;
      moved[digit.dim] = moved[digit.dim] + value * digit.stride;
      walk(context, layout, unrolled, digits_left - 1, std::move(moved), body);
    };
    return context.repeat(std::string(1, "ijlmnopq"[digit.dim % 8]), digit.extent, step,
                          unrolled[digit.dim] ? thread::Unroll::fully : thread::Unroll::automatic);
  }
  Step step{coordinates_of(layout.threads, context.thread(), count_of(offset)), std::move(offset), boolean(true)};
  for (std::size_t dim = 0; dim < step.offset.size(); ++dim) {
    step.position[dim] = simplify(step.position[dim] + step.offset[dim]);
    step.is_inside = both(step.is_inside, simplify(less(step.position[dim], integer(layout.shape[dim]))));
  }
  body(step);
}

}  // namespace

thread::Address address_of(Context& context, const Buffer& buffer, const std::vector<Expr>& indices) {
  if (buffer->space == Space::shared) return {buffer, shared_offset(context, buffer, indices, true)};
  context.use_pointer(buffer);
  Expr offset;
  for (int dim = 0; dim < count_of(indices); ++dim) {
    const Expr index = simplify(indices[dim]);
    if (as_integer(index) == 0) continue;
    const Expr stride = context.stride(buffer, dim);
    const Expr term = as_integer(stride) == 1 ? cast(stride->dtype, index) : cast(stride->dtype, index) * stride;
    offset = offset ? offset + term : term;
  }
  return {buffer, offset ? offset : integer(0)};
}

thread::Address unswizzled_address_of(const Context& context, const Buffer& tile, const std::vector<Expr>& indices) {
  return {tile, shared_offset(context, tile, indices, false)};
}

int row_alignment(const Context& context, const Buffer& buffer) {
  if (buffer->space == Space::global) return context.schedule().views.at(buffer).alignment;
  const layout::SharedLayout& layout = context.shared_layout(buffer);
  const bool is_one_run = !layout.irregular && product(layout.shape) == layout.shape.back();
  return is_one_run ? 16 : std::gcd(layout.panel_bytes, 16);
}

std::vector<Expr> coordinates_of(std::span<const layout::Digit> digits, const Expr& number, int rank) {
  std::vector<Expr> coordinates(rank, integer(0));
  int weight = 1;
  for (const auto& [extent, dim, stride] : digits) {
    if (dim != layout::replicated) coordinates[dim] = simplify(coordinates[dim] + number / weight % extent * stride);
    weight *= extent;
  }
  return coordinates;
}

Expr number_of(std::span<const layout::Digit> digits, const std::vector<Expr>& coordinates) {
  Expr number = integer(0);
  int weight = 1;
  for (const auto& [extent, dim, stride] : digits) {
    if (dim != layout::replicated) number = number + coordinates[dim] / stride % extent * weight;
    weight *= extent;
  }
  return simplify(number);
}

Expr is_first_replica(const Context& context, const layout::FragmentLayout& layout) {
  std::vector<layout::Digit> digits = layout.threads;
  for (layout::Digit& digit : digits)
    digit = {digit.extent, digit.dim == layout::replicated ? 0 : layout::replicated, 1};
  return simplify(is_zero(coordinates_of(digits, context.thread(), 1)[0]));
}

void for_each_step(Context& context, const layout::FragmentLayout& layout, const std::vector<bool>& unrolled,
                   const std::function<void(const Step&)>& body) {
  walk(context, layout, unrolled, count_of(layout.registers), std::vector(layout.shape.size(), integer(0)), body);
}

std::string outside_message(const Buffer& tile) {
  return fmt::format("an access is outside the tile {} (allocated at {})", tile->name, to_string(tile->where));
}

}  // namespace tilejit::lower
