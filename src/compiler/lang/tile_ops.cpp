// Copies, fills, products, reductions and running sums.
#include "base/math.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/declarations.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/types.hpp"

namespace tilejit::lang {
namespace {

using ir::Op;

void fill_region(std::string_view name, const Box& box, const Term& value) {
  const Operation operation(name, value.where);
  const ir::Region target = operation.region(box);
  check_tile_region(target, operation.tracer.scope(), value.where);
  const ir::Expr element = to_type(target.buffer->dtype, value);
  operation.in_parallel(ir::shape_of(target), [&](const std::vector<ir::Expr>& position) {
    operation.only_if(is_valid(target, position), [&] {
      operation.tracer.emit(ir::Store{target.buffer, ir::indices_at(target, position), element}, value.where);
    });
  });
}

ir::Region matrix(const Operation& operation, const Region& operand) {
  ir::Region region = squeezed(operation.tile_region(Access::box(operand)), 2);
  if (ir::shape_of(region).size() != 2) {
    fail_at(operation.where, "gemm: {}, but it must have two dimensions.", describe_shape(region));
  }
  return region;
}

void check_gemm_types(const ir::Gemm& gemm, Location where) {
  const std::array dtypes{gemm.a.buffer->dtype, gemm.b.buffer->dtype, gemm.c.buffer->dtype};
  if (!std::ranges::all_of(dtypes, is_float) && !std::ranges::all_of(dtypes, is_integer)) {
    fail_at(where, "gemm: {} is {}, {} is {} and {} is {}; they must be all floats or all integers. Convert with copy.",
            gemm.a.buffer->name, dtypes[0], gemm.b.buffer->name, dtypes[1], gemm.c.buffer->name, dtypes[2]);
  }
  if (gemm.c.buffer == gemm.a.buffer || gemm.c.buffer == gemm.b.buffer) {
    fail_at(where, "gemm: {} is both an operand and the result. Give the result a tile of its own.",
            describe(gemm.c.buffer));
  }
}

void check_gemm_shapes(const ir::Gemm& gemm, Location where) {
  std::vector<int> a = ir::shape_of(gemm.a);
  std::vector<int> b = ir::shape_of(gemm.b);
  if (gemm.transpose_a) std::swap(a[0], a[1]);
  if (gemm.transpose_b) std::swap(b[0], b[1]);
  if (a[1] != b[0]) {
    const auto operand = [](const ir::Region& region, bool transposed, const std::vector<int>& shape) {
      return describe_shape(region) + (transposed ? fmt::format(" ({} transposed)", describe(shape)) : "");
    };
    fail_at(where, "gemm: {} but {}; the inner extents ({} and {}) must match.", operand(gemm.a, gemm.transpose_a, a),
            operand(gemm.b, gemm.transpose_b, b), a[1], b[0]);
  }
  if (const std::vector<int> product{a[0], b[1]}; ir::shape_of(gemm.c) != product) {
    fail_at(where, "gemm: the product of {} and {} is {} but {}; they must match.", gemm.a.buffer->name,
            gemm.b.buffer->name, describe(product), describe_shape(gemm.c));
  }
}

bool has_long_fp8_sums(const ir::Gemm& gemm) {
  const auto is_fp8 = [](const ir::Region& factor) {
    return factor.buffer->dtype == e4m3 || factor.buffer->dtype == e5m2;
  };
  const int depth = ir::shape_of(gemm.a)[gemm.transpose_a ? 0 : 1];
  return is_fp8(gemm.a) && is_fp8(gemm.b) && (ir::as_integer(gemm.clear) != 1 || depth > ir::promotion_depth);
}

ir::WarpPolicy to_ir(WarpPolicy policy) {
  if (policy == WarpPolicy::rows) return ir::WarpPolicy::rows;
  return policy == WarpPolicy::columns ? ir::WarpPolicy::columns : ir::WarpPolicy::automatic;
}

int dimension_of(const Operation& operation, const ir::Region& source, int dim) {
  const int rank = count_of(ir::shape_of(source));
  if (dim < -rank || dim >= rank) {
    fail_at(operation.where, "{}: dim is {} but {}; it must be from {} to {}.", operation.name, dim,
            describe_shape(source), -rank, rank - 1);
  }
  return dim < 0 ? dim + rank : dim;
}

void reduce(std::string_view name, Op op, bool absolute, const Region& from, const Region& to, ReduceOptions options,
            Location where) {
  const Operation operation(name, where);
  const ir::Region source = operation.tile_region(Access::box(from));
  // An element is a target in its own right here, and the origin of nothing larger.
  const ir::Region target = operation.tile_region({with_a_dimension(Access::box(to).region)});
  const int dim = dimension_of(operation, source, options.dim);

  std::vector<int> kept = ir::shape_of(source);
  kept[dim] = 1;
  std::vector<int> dropped = kept;
  dropped.erase(dropped.begin() + dim);
  if (const std::vector<int> shape = ir::shape_of(target); shape != kept && shape != dropped) {
    fail_at(operation.where, "{}: {}, so reducing dimension {} gives {}{}, but {}.", name, describe_shape(source), dim,
            dropped.empty() ? "" : describe(dropped) + " or ", describe(kept), describe_shape(target));
  }
  if (source.buffer == target.buffer) {
    fail_at(operation.where, "{}: {} is both the source and the target. Give the target a tile of its own.", name,
            describe(target.buffer));
  }
  if (options.propagate_nan && op != Op::add && is_float(target.buffer->dtype)) {
    op = op == Op::max ? Op::max_nan : Op::min_nan;
  }
  operation.tracer.emit(ir::Reduce{op, source, target, dim, absolute, options.clear, options.cluster}, operation.where);
}

bool same_axis(const ir::Axis& a, const ir::Axis& b) {
  return ir::same(a.start, b.start) && a.size == b.size && a.kept == b.kept;
}

}  // namespace

void copy(const Region& source, const Region& target, const CopyOptions& options, Location where) {
  const Operation operation("copy", where);
  auto [from, to] = operation.pair(Access::box(source), Access::box(target));
  const ir::Expr outside = outside_value(operation.tracer, from.buffer);
  ir::Expr pad = options.pad ? to_type(to.buffer->dtype, term_of(*options.pad, operation.where))
                             : ir::cast(to.buffer->dtype, outside ? outside : ir::integer(0));
  const ir::Expr read_once = to_condition(term_of(options.read_once, operation.where));
  operation.tracer.emit(ir::Copy{std::move(from), std::move(to), std::move(pad), options.tma,
                                 ir::as_integer(read_once) == 0 ? nullptr : read_once, where},
                        operation.where);
}

void fill(const Region& target, const Operand& value) { fill_region("fill", Access::box(target), term_of(value)); }
void clear(const Region& target, Location where) { fill_region("clear", Access::box(target), term_of(0, where)); }

void gemm(const Region& a, const Region& b, const Region& c, const GemmOptions& options, Location where) {
  const Operation operation("gemm", where);
  ir::Gemm product{.a = matrix(operation, a),
                   .b = matrix(operation, b),
                   .c = matrix(operation, c),
                   .transpose_a = options.transpose_a,
                   .transpose_b = options.transpose_b,
                   .clear = to_condition(term_of(options.clear_accum)),
                   .policy = to_ir(options.policy)};
  product.tf32 = options.tf32 && (product.a.buffer->dtype == f32 || product.b.buffer->dtype == f32);
  check_gemm_types(product, operation.where);
  check_gemm_shapes(product, operation.where);
  product.promotes = !options.fast_sums && has_long_fp8_sums(product);
  operation.tracer.emit(std::move(product), operation.where);
}

void reduce_sum(const Region& source, const Region& target, ReduceOptions options, Location where) {
  reduce("reduce_sum", Op::add, false, source, target, options, where);
}

void reduce_max(const Region& source, const Region& target, ReduceOptions options, Location where) {
  reduce("reduce_max", Op::max, false, source, target, options, where);
}

void reduce_min(const Region& source, const Region& target, ReduceOptions options, Location where) {
  reduce("reduce_min", Op::min, false, source, target, options, where);
}

void reduce_absmax(const Region& source, const Region& target, ReduceOptions options, Location where) {
  reduce("reduce_absmax", Op::max, true, source, target, options, where);
}

void cumsum(const Region& source, const Region& target, CumsumOptions options, Location where) {
  const Operation operation("cumsum", where);
  const ir::Region from = operation.tile_region(Access::box(source));
  const ir::Region to = operation.tile_region(Access::box(target));
  if (ir::shape_of(from) != ir::shape_of(to)) {
    fail_at(operation.where, "cumsum: {} but {}; the shapes must match.", describe_shape(from), describe_shape(to));
  }
  if (from.buffer == to.buffer && !std::ranges::equal(from.axes, to.axes, same_axis)) {
    fail_at(operation.where, "cumsum: these are two different regions of {}. Work in place, or use a second tile.",
            describe(to.buffer));
  }
  operation.tracer.emit(ir::Scan{from, to, dimension_of(operation, from, options.dim), options.reverse},
                        operation.where);
}

}  // namespace tilejit::lang
