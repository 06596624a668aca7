// Operators for building index expressions inside the compiler.
#pragma once
#include "compiler/ir/expr.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/statements.hpp"

namespace tilejit::ir {

inline Expr operator+(const Expr& a, const Expr& b) { return ir::apply(Op::add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return ir::apply(Op::subtract, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return ir::apply(Op::multiply, {a, b}); }
inline Expr operator^(const Expr& a, const Expr& b) { return ir::apply(Op::bit_xor, {a, b}); }
/// Rounds down, as does `%`.
inline Expr operator/(const Expr& a, const Expr& b) { return ir::apply(Op::floor_div, {a, b}); }
inline Expr operator%(const Expr& a, const Expr& b) { return ir::apply(Op::floor_mod, {a, b}); }

inline Expr operator+(const Expr& a, int b) { return a + integer(b, a->dtype); }
inline Expr operator-(const Expr& a, int b) { return a - integer(b, a->dtype); }
inline Expr operator*(const Expr& a, int b) { return a * integer(b, a->dtype); }
inline Expr operator/(const Expr& a, int b) { return a / integer(b, a->dtype); }
inline Expr operator%(const Expr& a, int b) { return a % integer(b, a->dtype); }

// `==` and `<` on an `Expr` compare pointers, so the comparisons have names.
inline Expr equal(const Expr& a, const Expr& b) { return ir::apply(Op::equal, {a, b}); }
inline Expr less(const Expr& a, const Expr& b) { return ir::apply(Op::less, {a, b}); }
inline Expr less_equal(const Expr& a, const Expr& b) { return ir::apply(Op::less_equal, {a, b}); }
inline Expr is_zero(const Expr& a) { return equal(a, integer(0, a->dtype)); }
inline Expr both(const Expr& a, const Expr& b) { return ir::apply(Op::logical_and, {a, b}); }
inline Expr either(const Expr& a, const Expr& b) { return ir::apply(Op::logical_or, {a, b}); }
inline Expr negation(const Expr& a) { return ir::apply(Op::logical_not, {a}); }
inline Expr minimum(const Expr& a, const Expr& b) { return ir::apply(Op::min, {a, b}); }
inline Expr maximum(const Expr& a, const Expr& b) { return ir::apply(Op::max, {a, b}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return ir::apply(Op::select, {condition, a, b});
}

inline bool is_true(const Expr& condition) { return as_integer(condition) == 1; }
inline bool is_false(const Expr& condition) { return as_integer(condition) == 0; }

/// Whether an index lies inside one dimension of the buffer.
inline Expr in_bounds(const Buffer& buffer, std::size_t dim, const Expr& index) {
  // A region may end past 2^31, and a read may be moved out of its guard. The simplifier would take such an index at
  // its word, but it leaves an unsigned comparison alone.
  const Expr& extent = buffer->shape[dim];
  const bool is_wild = buffer->space == Space::global && (may_overflow(index) || may_divide_by_zero(index));
  return is_wild ? less(cast(DType::u32, index), cast(DType::u32, extent))
                 : both(less_equal(integer(0), index), less(index, extent));
}

inline Expr in_bounds(const Buffer& buffer, const std::vector<Expr>& indices) {
  Expr inside = boolean(true);
  for (std::size_t dim = 0; dim < indices.size(); ++dim) inside = both(inside, in_bounds(buffer, dim, indices[dim]));
  return inside;
}

/// Whether all of a tile's region lies inside it.
inline Expr in_bounds(const Region& region) {
  Expr inside = boolean(true);
  for (std::size_t dim = 0; dim < region.axes.size(); ++dim) {
    const Axis& axis = region.axes[dim];
    inside = both(inside, both(less_equal(integer(0), axis.start),
                               less_equal(axis.start, region.buffer->shape[dim] - axis.size)));
  }
  return inside;
}

}  // namespace tilejit::ir
