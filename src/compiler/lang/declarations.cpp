// Launch arguments, workspaces and tiles.
#include "compiler/lang/declarations.hpp"

#include <bit>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/ir/signature.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/limits.hpp"
#include "compiler/lang/types.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

void check_room_for_argument(const ir::Program& program, Location where) {
  if (count_of(program.parameters) + count_of(program.workspaces) == max_parameters) {
    fail_at(where, "the function has more than {} tensors, scalars and workspaces. Merge some, or split the function.",
            max_parameters);
  }
}

/// A launch checks that an argument's rows fill whole bytes.
ir::Buffer declare_global(Tracer& tracer, std::string name, const Extents& shape, DType dtype, bool is_argument,
                          Location where) {
  check_room_for_argument(tracer.program(), where);
  check_dtype(dtype, where);
  check_rank(Access::extents(shape).size(), name, where);
  ir::BufferNode node{std::move(name), dtype, ir::Space::global, {}, where};
  for (const Operand& extent : Access::extents(shape)) {
    const std::string what = fmt::format("extent {} of {}", node.shape.size(), node.name);
    node.shape.push_back(to_launch_extent(tracer, term_of(extent, where), what));
    if (const auto value = ir::as_integer(node.shape.back()); value && *value < 0) {
      fail_at(where, "{} is {}, but it can't be negative.", what, *value);
    }
  }
  ir::BufferNode stored = node;
  if (is_packed(dtype)) {
    const ir::Expr& row = node.shape.back();
    stored.dtype = u8;
    stored.shape.back() =
        is_argument && !ir::as_integer(row) ? row / elements_in_byte(dtype) : packed_row(node.name, row, dtype, where);
  }
  auto buffer = std::make_shared<const ir::BufferNode>(std::move(stored));
  tracer.declare_global(buffer);
  return is_packed(dtype) ? tracer.declare_view(std::move(node), {.parent = buffer, .is_declared = true}) : buffer;
}

ir::Buffer declare_tensor(std::string_view name, const Extents& shape, DType dtype, TensorOptions options,
                          Location where) {
  Tracer& tracer = Tracer::current(where);
  ir::Buffer tensor = declare_global(tracer, tracer.name_or_next(name, "tensor"), shape, dtype, true, where);
  check_alignment(tensor->name, options.alignment, dtype, where);
  if ((options.exclusive || options.constant) && options.in_place) {
    fail_at(where, "{} is declared both {} and in_place. Keep one of them.", tensor->name,
            options.exclusive ? "exclusive" : "constant");
  }
  tracer.program().parameters.push_back({.tensor = tracer.root_of(tensor),
                                         .alignment = options.alignment,
                                         .contiguous = options.contiguous,
                                         .exclusive = options.exclusive || options.constant,
                                         .in_place = options.in_place,
                                         .constant = options.constant,
                                         .packed = is_packed(dtype) ? tensor : nullptr});
  const ir::Expr outside = to_type(dtype, {ir::constant(options.outside.dtype(), options.outside.bits()), true, where});
  if (outside->bits != 0 && is_packed(dtype))
    fail_at(where, "{} is packed, so it can't have an outside value. Give the copy a pad.", tensor->name);
  if (outside->bits != 0) tracer.program().parameters.back().outside = outside;
  return tensor;
}

Expr declare_scalar(std::string_view name, DType dtype, Location where) {
  Tracer& tracer = Tracer::current(where);
  check_room_for_argument(tracer.program(), where);
  check_whole_bytes("a Scalar", dtype, where);
  const ir::Var scalar = ir::make_var(tracer.name_or_next(name, "scalar"), dtype);
  tracer.declare_global(scalar, where);
  tracer.program().parameters.push_back({.scalar = scalar});
  return Access::expr(ir::ref(scalar));
}

Tile declare_tile(ir::Space space, const Extents& shape, DType dtype, std::string_view name, Location where) {
  const std::string_view kind = space == ir::Space::shared ? "shared" : "fragment";
  const std::string what = fmt::format("alloc_{}", kind);
  Tracer& tracer = Tracer::current(where);
  tracer.require_block_level(what, where);
  check_dtype(dtype, where);
  std::vector<int> extents;
  for (const Operand& extent : Access::extents(shape)) {
    extents.push_back(to_static_extent(term_of(extent, where), fmt::format("extent {} of {}", extents.size(), what)));
  }
  check_tile_size(extents, what, where);
  const std::string label = tracer.name_or_next(name, kind);
  const ir::BufferNode shown = *ir::make_buffer(label, dtype, space, extents, where);
  if (is_packed(dtype) && space == ir::Space::shared)
    extents.back() = static_cast<int>(ir::as_integer(packed_row(label, shown.shape.back(), dtype, where)).value());
  ir::Buffer tile = ir::make_buffer(label, storage_type(dtype), space, extents, where, /*is_users_tile=*/true);
  tracer.declare(tile);
  return Access::tile(is_packed(dtype) ? tracer.declare_view(shown, {.parent = tile, .is_declared = true}) : tile);
}

}  // namespace

ir::Expr to_launch_extent(Tracer& tracer, const Term& extent, std::string_view what) {
  ir::Expr value = to_index(extent, what);
  tracer.check_visible(value, extent.where);
  if (!ir::to_formula(value, tracer.program())) {
    fail_at(extent.where,
            "{} must be known at launch, but it is {}. Compute it from C++ integers, dynamic extents and integer "
            "Scalars, without floats or u64.",
            what, ir::to_string(extent.node));
  }
  return value;
}

ir::Expr outside_value(Tracer& tracer, const ir::Buffer& buffer) {
  ir::Buffer viewed = buffer;
  for (const View* view = nullptr; (view = tracer.view_of(viewed)) != nullptr && view->place;) viewed = view->parent;
  const std::vector<ir::Parameter>& parameters = tracer.program().parameters;
  const auto found = std::ranges::find(parameters, viewed, &ir::Parameter::tensor);
  return found == parameters.end() ? nullptr : found->outside;
}

void check_rank(std::size_t rank, std::string_view what, Location where) {
  if (rank == 0) fail_at(where, "{} has no extents. For one element, give it the shape {{1}}.", what);
  if (rank > max_rank) fail_at(where, "{} has {} dimensions, and the limit is {}. Merge some.", what, rank, max_rank);
}

void check_alignment(std::string_view name, int alignment, DType dtype, Location where) {
  const int least = size_of(storage_type(dtype));
  if (alignment != 0 && (alignment < least || alignment > max_alignment || !std::has_single_bit(unsigned(alignment)))) {
    fail_at(where, "the alignment of {} is {}, but it must be a power of two from {} to {} bytes.", name, alignment,
            least, max_alignment);
  }
}

ir::Expr packed_row(std::string_view name, const ir::Expr& extent, DType dtype, Location where) {
  const int count = elements_in_byte(dtype);
  if (!ir::is_multiple(extent, count)) {
    fail_at(where, "a row of {} has {} elements of {}, which may not fill whole bytes. Make it a multiple of {}.", name,
            ir::to_string(extent), dtype, count);
  }
  return extent / count;
}

void check_tile_size(const std::vector<int>& shape, std::string_view what, Location where) {
  check_rank(shape.size(), what, where);
  std::int64_t elements = 1;
  for (const int extent : shape) {
    elements *= extent;
    if (elements > max_tile_elements) {
      fail_at(where, "{} is {}, and the limit is {} elements. Work on smaller tiles in a Serial loop.", what,
              describe(shape), max_tile_elements);
    }
  }
}

Tensor::Tensor(std::string_view name, const Extents& shape, DType dtype, TensorOptions options, Location where)
    : Buffer(declare_tensor(name, shape, dtype, options, where)) {}

Scalar::Scalar(std::string_view name, DType dtype, Location where) : Expr(declare_scalar(name, dtype, where)) {}

Expr dynamic(std::string_view name, Location where) {
  Tracer& tracer = Tracer::current(where);
  std::vector<ir::Var>& dynamics = tracer.program().dynamics;
  for (const ir::Var& known : dynamics) {
    if (known->name == name) return Access::expr(ir::ref(known));
  }
  if (count_of(dynamics) == max_dynamics) {
    fail_at(where, "the function has more than {} dynamic extents. Make some of them C++ parameters.", max_dynamics);
  }
  dynamics.push_back(ir::make_var(std::string(name), i32, {.min = 0}));
  tracer.declare_global(dynamics.back(), where);
  return Access::expr(ir::ref(dynamics.back()));
}

Expr sm_count(Location where) {
  Tracer& tracer = Tracer::current(where);
  ir::Var& count = tracer.program().sm_count;
  if (!count) {
    count = ir::make_var("sm_count", i32, {.min = 1});
    tracer.declare_global(count, where);
  }
  return Access::expr(ir::ref(count));
}

Tile alloc_shared(const Extents& shape, DType dtype, std::string_view name, Location where) {
  return declare_tile(ir::Space::shared, shape, dtype, name, where);
}

Tile alloc_fragment(const Extents& shape, DType dtype, std::string_view name, Location where) {
  return declare_tile(ir::Space::fragment, shape, dtype, name, where);
}

Buffer alloc_global(const Extents& shape, DType dtype, std::string_view name, Location where) {
  Tracer& tracer = Tracer::current(where);
  const ir::Buffer workspace =
      declare_global(tracer, tracer.name_or_next(name, "workspace"), shape, dtype, false, where);
  tracer.program().workspaces.push_back(tracer.root_of(workspace));
  return Access::global(workspace);
}

DType Buffer::dtype() const { return buffer_->dtype; }
int Buffer::rank() const { return count_of(buffer_->shape); }
std::vector<int> Tile::shape() const { return ir::tile_shape(Access::buffer(*this)); }

}  // namespace tilejit::lang
