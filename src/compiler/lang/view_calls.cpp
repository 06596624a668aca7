// The calls that make views.
#include <bit>
#include <numeric>
#include <tilejit/lang/views.hpp>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/lang/declarations.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/limits.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/types.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

ir::Buffer make_view(View view, DType dtype, Position shape, Location where) {
  Tracer& tracer = Tracer::current(where);
  int depth = 0;
  for (const View* inner = &view; inner != nullptr; inner = tracer.view_of(inner->parent)) ++depth;
  if (depth > max_nesting) fail_at(where, "views of views nest more than {} deep. Start from the tile.", max_nesting);
  ir::BufferNode shown{view.parent->name, dtype, view.parent->space, std::move(shape), where};
  return tracer.declare_view(std::move(shown), std::move(view));
}

/// Makes the first index -1, and so leads outside, unless the condition holds.
void require_inside(const ir::Expr& condition, Position& indices) {
  if (!ir::is_true(ir::simplify(condition))) indices[0] = ir::select(condition, indices[0], ir::integer(-1));
}

void require_within(const ir::Expr& index, const ir::Expr& extent, Position& indices) {
  if (ir::may_overflow(index)) return require_inside(ir::less(ir::cast(u32, index), ir::cast(u32, extent)), indices);
  require_inside(ir::less_equal(ir::integer(0), index), indices);
  require_inside(ir::less(index, extent), indices);
}

/// A product of extents, as a number and the factors that aren't known while tracing.
struct ExtentProduct {
  double number = 1;
  Position unknowns;

  void multiply(const ir::Expr& extent) {
    if (const auto value = ir::as_integer(extent)) {
      number *= static_cast<double>(*value);
    } else if (extent->op == ir::Op::multiply) {
      for (const ir::Expr& factor : extent->operands) multiply(factor);
    } else {
      unknowns.push_back(extent);
    }
  }

  bool operator==(const ExtentProduct& other) const {
    return number == other.number && std::ranges::is_permutation(unknowns, other.unknowns, ir::same);
  }
};

/// Neighbouring dimensions of a view and of its parent that hold the same elements.
struct DimGroup {
  int own;
  int held;
};

bool have_equal_products(std::span<const ir::Expr> own, std::span<const ir::Expr> held) {
  std::array<ExtentProduct, 2> products;
  for (const ir::Expr& extent : own) products[0].multiply(extent);
  for (const ir::Expr& extent : held) products[1].multiply(extent);
  return products[0] == products[1];
}

/// As many groups as there can be. The shapes have equal products.
std::vector<DimGroup> group_dims(std::span<const ir::Expr> own, std::span<const ir::Expr> held) {
  for (int first = 1; first < count_of(own); ++first) {
    for (int second = 1; second < count_of(held); ++second) {
      if (!have_equal_products(own.first(first), held.first(second)) ||
          !have_equal_products(own.subspan(first), held.subspan(second)))
        continue;
      std::vector<DimGroup> groups = group_dims(own.subspan(first), held.subspan(second));
      groups.insert(groups.begin(), {first, second});
      return groups;
    }
  }
  return {{count_of(own), count_of(held)}};
}

/// Appends the indices in `held` of the element at `at` in `own`.
void regroup(std::span<const ir::Expr> at, std::span<const ir::Expr> own, std::span<const ir::Expr> held,
             Position& out) {
  // One dimension on either side shows that the count fits.
  ExtentProduct count;
  for (const ir::Expr& extent : own) count.multiply(extent);
  const bool fits =
      own.size() == 1 || held.size() == 1 || (count.unknowns.empty() && count.number <= ir::Interval{}.max);
  const DType dtype = fits ? i32 : i64;
  ir::Expr flat = ir::cast(dtype, at[0]);
  for (std::size_t dim = 1; dim < own.size(); ++dim) flat = flat * ir::cast(dtype, own[dim]) + ir::cast(dtype, at[dim]);
  const auto first = std::ssize(out);
  for (std::size_t dim = held.size() - 1; dim > 0; --dim) {
    const ir::Expr extent = ir::cast(dtype, ir::maximum(held[dim], ir::integer(1)));
    out.insert(out.begin() + first, ir::cast(i32, flat % extent));
    flat = flat / extent;
  }
  out.insert(out.begin() + first, to_index({flat}, "an index"));
}

/// Rearranges what holds a packed buffer's bytes, where rows stay whole, so that copies still move plain bytes.
ir::Buffer under_packing(const ir::Buffer& buffer, const Position& shape,
                         const std::function<ir::Buffer(const ir::Buffer&, const Position&)>& rearrange,
                         Location where) {
  const View* view = Tracer::current(where).view_of(buffer);
  const int count = elements_in_byte(buffer->dtype);
  if (count == 1 || view == nullptr || view->place || view->is_unpacked() || view->parent->dtype != u8 ||
      !ir::is_multiple(shape.back(), count))
    return rearrange(buffer, shape);
  const ir::Buffer bytes = view->parent;
  return make_view({rearrange(bytes, with_last(shape, shape.back() / count))}, buffer->dtype, shape, where);
}

ir::Buffer regrouped(const ir::Buffer& buffer, const Position& shape, Location where) {
  const auto place = [shape, held = buffer->shape, groups = group_dims(shape, buffer->shape)](const Position& at) {
    Position indices;
    int first = 0;
    for (const auto [own, others] : groups) {
      regroup(std::span(at).subspan(first, own), std::span(shape).subspan(first, own),
              std::span(held).subspan(indices.size(), others), indices);
      // The parent's bounds catch a group's first index, unless that is wild enough to overflow.
      const bool is_wild = own > 1 && ir::range_of(at[first]).min == ir::Interval{}.min;
      for (int dim = is_wild ? first : first + 1; dim < first + own; ++dim)
        require_within(at[dim], shape[dim], indices);
      first += own;
    }
    return indices;
  };
  return make_view({buffer, place}, buffer->dtype, shape, where);
}

ir::Buffer reshaped(const ir::Buffer& buffer, const Extents& extents, Location where) {
  Tracer& tracer = Tracer::current(where);
  Position shape;
  for (const Operand& extent : Access::extents(extents)) {
    const Term term = term_of(extent, where);
    const std::string what = fmt::format("extent {} of reshape", shape.size());
    shape.push_back(buffer->space == ir::Space::global ? to_index(term, what)
                                                       : ir::integer(to_static_extent(term, what)));
    tracer.check_visible(shape.back(), where);
    if (ir::as_integer(shape.back()).value_or(0) < 0) fail_at(where, "{} can't be negative.", what);
  }
  check_rank(shape.size(), "reshape", where);
  if (!have_equal_products(shape, buffer->shape)) {
    std::vector<std::string> sides;
    for (const ir::Expr& extent : shape) sides.push_back(ir::to_string(extent));
    fail_at(where, "reshape: {} doesn't provably have the elements of {}. {}.", fmt::join(sides, "x"), describe(buffer),
            tracer.root_of(buffer)->fixed_strides.empty() ? "Write both shapes as products of the same factors"
                                                          : "Give tensor_at this shape instead");
  }
  return under_packing(
      buffer, shape, [&](const ir::Buffer& inner, const Position& own) { return regrouped(inner, own, where); }, where);
}

ir::Buffer permuted(const ir::Buffer& buffer, const std::vector<int>& order, Location where) {
  std::vector<int> dims(buffer->shape.size());
  std::iota(dims.begin(), dims.end(), 0);
  if (!std::ranges::is_permutation(order, dims)) {
    fail_at(where, "permute: the order is {{{}}}, but it must name each dimension of {} once, from 0.",
            fmt::join(order, ", "), describe(buffer));
  }
  Position shape;
  for (const int dim : order) shape.push_back(buffer->shape[dim]);
  const auto place = [order](const Position& at) {
    Position indices(at.size());
    for (std::size_t dim = 0; dim < at.size(); ++dim) indices[order[dim]] = at[dim];
    return indices;
  };
  const auto permute = [&](const ir::Buffer& inner, const Position& own) {
    return make_view({inner, place}, inner->dtype, own, where);
  };
  return order.back() == dims.back() ? under_packing(buffer, shape, permute, where) : permute(buffer, shape);
}

ir::Buffer turned(const ir::Buffer& buffer, Location where) {
  std::vector<int> order(buffer->shape.size());
  if (order.size() < 2)
    fail_at(where, "transpose: {} has one dimension. Use reshape to give it two.", describe(buffer));
  std::iota(order.begin(), order.end(), 0);
  std::iter_swap(order.end() - 2, order.end() - 1);
  return permuted(buffer, order, where);
}

ir::Buffer retyped(DType dtype, ir::Buffer buffer, Location where) {
  check_dtype(dtype, where);
  if (dtype == boolean && buffer->dtype != boolean)
    fail_at(where, "reinterpret: most bit patterns of {} are no boolean. Compare with 0 instead.", buffer->dtype);
  const int own = bits_of(dtype);
  if (!ir::is_multiple(buffer->shape.back(), std::max(own / bits_of(buffer->dtype), 1))) {
    fail_at(
        where,
        "reinterpret: a row of {} doesn't provably divide into elements of {}. Make its last extent a multiple of {}.",
        describe(buffer), dtype, own / bits_of(buffer->dtype));
  }
  const ir::Expr row = buffer->shape.back();
  const int shown = bits_of(buffer->dtype);
  Position shape = with_last(buffer->shape, own <= shown ? row * (shown / own) : row / (own / shown));
  if (const View* view = Tracer::current(where).view_of(buffer);
      view != nullptr && !view->place && !view->is_unpacked())
    buffer = view->parent;
  if (ir::as_integer(row).value_or(0) * shown / own > ir::Interval{}.max)
    fail_at(where, "reinterpret: a row of {} has too many elements of {}. Reshape it first.", describe(buffer), dtype);
  return dtype == buffer->dtype ? buffer : make_view({buffer}, dtype, std::move(shape), where);
}

}  // namespace

Buffer reshape(const Buffer& buffer, const Extents& shape, Location where) {
  return Access::global(reshaped(Access::buffer(buffer), shape, where));
}
Tile reshape(const Tile& tile, const Extents& shape, Location where) {
  return Access::tile(reshaped(Access::buffer(tile), shape, where));
}

Buffer permute(const Buffer& buffer, const std::vector<int>& order, Location where) {
  return Access::global(permuted(Access::buffer(buffer), order, where));
}
Tile permute(const Tile& tile, const std::vector<int>& order, Location where) {
  return Access::tile(permuted(Access::buffer(tile), order, where));
}

Buffer transpose(const Buffer& buffer, Location where) { return Access::global(turned(Access::buffer(buffer), where)); }
Tile transpose(const Tile& tile, Location where) { return Access::tile(turned(Access::buffer(tile), where)); }

Buffer reinterpret(DType dtype, const Buffer& buffer, Location where) {
  return Access::global(retyped(dtype, Access::buffer(buffer), where));
}
Tile reinterpret(DType dtype, const Tile& tile, Location where) {
  return Access::tile(retyped(dtype, Access::buffer(tile), where));
}

Buffer im2col(const Buffer& images, const ConvolutionWindow& window, Location where) {
  const ir::Buffer& buffer = Access::buffer(images);
  if (buffer->space != ir::Space::global || buffer->shape.size() != 4)
    fail_at(where, "im2col: {} must be a tensor of [N, H, W, C].", describe(buffer));
  constexpr int largest = 1 << 12;
  const auto [least, most] =
      std::minmax({window.height, window.width, window.stride, window.dilation, window.padding + 1});
  if (least < 1 || most > largest) {
    fail_at(where,
            "im2col: the window's height, width, stride and dilation must be from 1 to {}, and its padding below that.",
            largest);
  }
  const auto outputs = [&](const ir::Expr& extent, int taps) {
    return ir::maximum((extent + (2 * window.padding - window.dilation * (taps - 1) - 1)) / window.stride + 1,
                       ir::integer(0));
  };
  const ir::Expr down = outputs(buffer->shape[1], window.height), across = outputs(buffer->shape[2], window.width);
  const ir::Expr channels = buffer->shape[3];
  const Position shape{buffer->shape[0] * down * across, channels * (window.height * window.width)};
  const auto place = [=](const Position& at) {
    Position pixel, tap;
    regroup(std::span(at).first(1), std::span(shape).first(1), Position{buffer->shape[0], down, across}, pixel);
    regroup(std::span(at).last(1), std::span(shape).last(1),
            Position{ir::integer(window.height), ir::integer(window.width), channels}, tap);
    const auto along = [&](int dim) {
      return pixel[dim] * window.stride + tap[dim - 1] * window.dilation - window.padding;
    };
    Position indices{pixel[0], along(1), along(2), tap[2]};
    require_within(tap[0], ir::integer(window.height), indices);
    if (!ir::as_integer(shape[0]) || ir::as_integer(shape[0]) == 0)
      require_inside(ir::less(ir::integer(0), shape[0]), indices);
    return indices;
  };
  return Access::global(
      make_view({.parent = buffer, .place = place, .is_read_only = true}, buffer->dtype, shape, where));
}

Slice gather(const Region& indices, Location where) {
  const Operation operation("gather", where);
  const ir::Region region = squeezed(operation.region(Access::box(indices)), 1);
  if (ir::shape_of(region).size() != 1 || !is_integer(region.buffer->dtype))
    fail_at(where, "gather: {} of {}, but indices must be integers in one dimension.", describe_shape(region),
            region.buffer->dtype);
  return Access::gather(region, where);
}

Buffer tensor_at(const Operand& address, const Extents& shape, DType dtype, PointerOptions options,
                 std::string_view name) {
  const Term pointer = term_of(address);
  const Location where = pointer.where;
  const Operation operation("tensor_at", where);
  Tracer& tracer = operation.tracer;
  check_dtype(dtype, where);
  if (!is_integer(pointer.node->dtype) || bits_of(pointer.node->dtype) != 64)
    fail_at(where, "tensor_at: the address is {}, but it must be i64 or u64.", pointer.node->dtype);
  Position extents;
  for (const Operand& extent : Access::extents(shape))
    extents.push_back(tracer.named("extent", to_index(term_of(extent, where), "an extent of tensor_at"), where));
  check_rank(extents.size(), "tensor_at", where);
  const std::string label = tracer.name_or_next(name, "pointed");
  if (is_packed(dtype)) extents.back() = packed_row(label, extents.back(), dtype, where);

  const DType stored = storage_type(dtype);
  const int size = size_of(stored);
  check_alignment(label, options.alignment, stored, where);
  const int promised = std::clamp(options.alignment, size, 16), run = promised / size;
  if (extents.size() > 1 && ir::as_integer(extents.back()).value_or(0) % run != 0) {
    fail_at(where, "tensor_at: the rows of {} aren't multiples of its alignment of {} bytes. Lower that.", label,
            options.alignment);
  }
  const ir::Expr first = tracer.named(label + "_address", ir::cast(i64, pointer.node), where);
  ir::Expr keeps_promise = ir::is_zero(first % promised);
  if (extents.size() > 1) keeps_promise = ir::both(keeps_promise, ir::is_zero(extents.back() % run));
  tracer.emit(ir::Print{fmt::format("the address or the rows of {} aren't multiples of {} bytes:", label, promised),
                        {first},
                        keeps_promise},
              where);

  // Indices have 32 bits, so two of them give the start of a row, and a third the column.
  constexpr std::int64_t low_count = 1 << 30;
  ir::BufferNode node{label, stored, ir::Space::global, Position(3, ir::integer(ir::Interval{}.max / 16 * 16)), where};
  node.fixed_strides = {low_count, 1, 1};
  node.fixed_alignment = promised;
  const ir::Buffer memory =
      tracer.program().addressed.emplace_back(std::make_shared<const ir::BufferNode>(std::move(node)));
  tracer.declare(memory);

  const auto place = [=](const Position& at) {
    ir::Expr rows = ir::integer(0, i64);
    for (std::size_t dim = 0; dim + 1 < at.size(); ++dim)
      rows = (rows + ir::cast(i64, at[dim])) * ir::cast(i64, extents[dim + 1]);
    const ir::Expr start = ir::apply(ir::Op::shift_right,
                                     {first - ir::first_address, ir::integer(std::countr_zero(unsigned(size)), i64)}) +
                           rows;
    Position indices{ir::cast(i32, ir::apply(ir::Op::shift_right,
                                             {start, ir::integer(std::countr_zero(std::uint64_t{low_count}), i64)})),
                     ir::apply(ir::Op::bit_and, {ir::cast(i32, start), ir::integer(low_count - 1)}), at.back()};
    require_inside(ir::less_equal(ir::integer(ir::first_address, i64), first), indices);
    for (std::size_t dim = 0; dim + 1 < at.size(); ++dim) require_within(at[dim], extents[dim], indices);
    // By whole runs, so that a wide access has one test.
    const bool is_whole = extents.size() > 1 || ir::is_multiple(extents.back(), run);
    require_inside(is_whole ? ir::less(at.back() / run, extents.back() / run) : ir::less(at.back(), extents.back()),
                   indices);
    return indices;
  };
  const ir::Buffer tensor = make_view({memory, place}, stored, extents, where);
  return Access::global(retyped(dtype, tensor, where));
}

}  // namespace tilejit::lang
