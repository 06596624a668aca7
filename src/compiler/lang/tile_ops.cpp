// Copies, fills, products, reductions and running sums.
#include "base/math.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/declarations.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/types.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

using ir::Op;

void fill_region(std::string_view name, const Box& box, const Term& value) {
  const Operation operation(name, value.where);
  const ir::Region target = operation.region(box);
  check_tile_region(target, operation.tracer.scope(), value.where);
  const ir::Expr element = to_type(target.buffer->dtype, value);
  operation.in_parallel(ir::shape_of(target), [&](const Position& at) { operation.write(target, at, element); });
}

ir::Region matrix(const Operation& operation, const Region& operand) {
  ir::Region region = squeezed(operation.tile_region(Access::box(operand)), 2);
  if (ir::shape_of(region).size() != 2) {
    fail_at(operation.where, "gemm: {}, but it must have two dimensions.", describe_shape(region));
  }
  return region;
}

/// The dtype in which an operand is multiplied. Packed ones, and 8-bit integers beside floats, take the other's.
DType operand_type(DType own, DType other, DType result) {
  const bool converts = is_packed(own) || (is_integer(own) && bits_of(own) == 8 && is_float(other));
  if (!converts || (is_float(own) && !is_float(result))) return own;
  if (!is_packed(other) && holds_all_values(other, own)) return other;
  return is_float(result) ? bf16 : i8;
}

void check_gemm_types(const Tracer& tracer, const ir::Gemm& gemm, Location where) {
  const DType a = gemm.a.buffer->dtype, b = gemm.b.buffer->dtype, c = gemm.c.buffer->dtype;
  const std::array dtypes{operand_type(a, b, c), operand_type(b, a, c), c};
  if (!std::ranges::all_of(dtypes, is_float) && !std::ranges::all_of(dtypes, is_integer)) {
    fail_at(where,
            "gemm: {} is {}, {} is {} and {} is {}; they must be all floats or all integers, but for one operand of up "
            "to 8 bits. Convert with copy.",
            gemm.a.buffer->name, a, gemm.b.buffer->name, b, gemm.c.buffer->name, c);
  }
  const ir::Buffer result = tracer.root_of(gemm.c.buffer);
  if (reaches(tracer, gemm.a.buffer, result) || reaches(tracer, gemm.b.buffer, result)) {
    fail_at(where, "gemm: {} is both an operand and the result. Give the result a tile of its own.",
            describe(gemm.c.buffer));
  }
}

/// Leaves the operand as a box of a real tile of this dtype.
void resolve_operand(const Operation& operation, ir::Region& operand, bool& is_transposed, DType dtype) {
  if (dtype != operand.buffer->dtype) {
    const ir::Region converted = operation.temporary(fmt::format("{}_as_{}", operand.buffer->name, dtype), dtype,
                                                     ir::shape_of(operand), ir::Space::shared);
    operation.copy(std::exchange(operand, converted), converted);
  } else if (auto turned = as_box(operation.tracer, operand, true)) {
    check_tile_region(operand, operation.tracer.scope(), operation.where);
    operand = *std::move(turned);
    is_transposed = !is_transposed;
  } else {
    operand = operation.readable(operand, operand.buffer->space);
  }
}

void check_gemm_shapes(const ir::Gemm& gemm, Location where) {
  std::vector<int> a = ir::shape_of(gemm.a);
  std::vector<int> b = ir::shape_of(gemm.b);
  if (gemm.transpose_a) std::swap(a[0], a[1]);
  if (gemm.transpose_b) std::swap(b[0], b[1]);
  if (gemm.batch < 1 || a[0] % gemm.batch != 0 || b[0] % gemm.batch != 0) {
    fail_at(where, "gemm: batch is {}, but it must divide the {} rows of a and the {} rows of b.", gemm.batch, a[0],
            b[0]);
  }
  if (a[1] != b[0] / gemm.batch) {
    const auto operand = [](const ir::Region& region, bool transposed, const std::vector<int>& shape) {
      return describe_shape(region) + (transposed ? fmt::format(" ({} transposed)", describe(shape)) : "");
    };
    fail_at(where, "gemm: {} but {}; the inner extents ({} and {}) must match.", operand(gemm.a, gemm.transpose_a, a),
            operand(gemm.b, gemm.transpose_b, b), a[1], b[0] / gemm.batch);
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

void reduce_by(std::string_view name, Op op, bool absolute, const Region& from, const Region& to, ReduceOptions options,
               Location where) {
  const Operation operation(name, where);
  const ir::Region source = operation.tile_region(Access::box(from));
  const int dim = operation.dimension(source, options.dim);
  const ir::Region target = operation.reduction_target(source, dim, Access::box(to));
  if (reaches(operation.tracer, source.buffer, operation.tracer.root_of(target.buffer))) {
    fail_at(operation.where, "{}: {} is both the source and the target. Give the target a tile of its own.", name,
            describe(target.buffer));
  }
  if (options.propagate_nan && op != Op::add && is_float(target.buffer->dtype)) {
    op = op == Op::max ? Op::max_nan : Op::min_nan;
  }
  const ir::Region values = operation.readable(source, ir::Space::fragment);
  operation.writing(target, !options.clear, [&](const ir::Region& results) {
    operation.tracer.emit(ir::Reduce{op, values, results, dim, absolute, options.clear, options.cluster}, where);
  });
}

bool same_axis(const ir::Axis& a, const ir::Axis& b) {
  return ir::same(a.start, b.start) && a.size == b.size && a.kept == b.kept;
}

}  // namespace

void copy(const Region& source, const Region& target, const CopyOptions& options, Location where) {
  const Operation operation("copy", where);
  auto [from, to] = operation.pair(Access::box(source), Access::box(target));
  ir::Expr pad = options.pad ? to_type(to.buffer->dtype, term_of(*options.pad, where)) : nullptr;
  const ir::Expr read_once = to_condition(term_of(options.read_once, where));
  operation.copy(std::move(from), std::move(to), std::move(pad), options.tma,
                 ir::as_integer(read_once) == 0 ? nullptr : read_once);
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
                   .policy = to_ir(options.policy),
                   .batch = options.batch};
  check_gemm_types(operation.tracer, product, where);
  check_gemm_shapes(product, where);
  const DType left = product.a.buffer->dtype, right = product.b.buffer->dtype, sum = product.c.buffer->dtype;
  resolve_operand(operation, product.a, product.transpose_a, operand_type(left, right, sum));
  resolve_operand(operation, product.b, product.transpose_b, operand_type(right, left, sum));
  if (auto turned = as_box(operation.tracer, product.c, true); turned && product.batch == 1) {
    product = ir::transposed(product);
    product.c = *std::move(turned);
  }
  product.tf32 = options.tf32 && (product.a.buffer->dtype == f32 || product.b.buffer->dtype == f32);
  product.promotes = !options.fast_sums && has_long_fp8_sums(product);
  operation.writing(ir::Region(product.c), ir::as_integer(product.clear) != 1, [&](const ir::Region& sums) {
    product.c = sums;
    operation.tracer.emit(product, where);
  });
}

void reduce_sum(const Region& source, const Region& target, ReduceOptions options, Location where) {
  reduce_by("reduce_sum", Op::add, false, source, target, options, where);
}

void reduce_max(const Region& source, const Region& target, ReduceOptions options, Location where) {
  reduce_by("reduce_max", Op::max, false, source, target, options, where);
}

void reduce_min(const Region& source, const Region& target, ReduceOptions options, Location where) {
  reduce_by("reduce_min", Op::min, false, source, target, options, where);
}

void reduce_absmax(const Region& source, const Region& target, ReduceOptions options, Location where) {
  reduce_by("reduce_absmax", Op::max, true, source, target, options, where);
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
  const int dim = operation.dimension(from, options.dim);
  const ir::Region values = operation.readable(from, ir::Space::fragment);
  operation.writing(to, false, [&](const ir::Region& sums) {
    operation.tracer.emit(ir::Scan{values, sums, dim, options.reverse}, where);
  });
}

}  // namespace tilejit::lang
