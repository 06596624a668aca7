// The statements that compute on regions of tiles, none of which has a `valid` count. Each lists its operands, prints
// itself for the cache key, and checks its shapes for the verifier.
#pragma once
#include <algorithm>
#include <array>
#include <utility>
#include <variant>

#include "base/dtype.hpp"
#include "compiler/ir/print_expr.hpp"

namespace tilejit::ir {

/// Along which side warps prefer to split a product.
enum class WarpPolicy : std::uint8_t { automatic, rows, columns };

/// c = (clear ? 0 : c) + a @ b on two-dimensional regions of tiles, summed in `arithmetic_type` of c's dtype and
/// rounded once. Operands are all floats or all integers; c is another buffer than a and b.
struct Gemm {
  Region a;
  Region b;
  Region c;
  bool transpose_a = false;
  bool transpose_b = false;
  Expr clear;         ///< A boolean. Never null.
  bool tf32 = false;  ///< f32 operands lose the low 13 bits of their significands.
  WarpPolicy policy = WarpPolicy::automatic;
  /// Tensor cores that keep too few bits of a sum may hold only `promotion_depth` products of it at a time.
  bool promotes = false;
  int batch = 1;  ///< Of products, whose matrices are stacked: those of a and c along M, and those of b along K.

  static void operands(auto& self, const auto& visit) {
    visit(self.a, Use::read);
    visit(self.b, Use::read);
    visit(self.c, as_integer(self.clear) == 1 ? Use::write : Use::update);
    visit(self.clear);
  }

  void print(auto& out) const {
    out.put("gemm ", a, flag(transpose_a, "^T"), " @ ", b, flag(transpose_b, "^T"), " -> ", c);
    if (as_integer(clear) != 0) out.put(" clear ", clear);
    if (batch > 1) out.put(" batch ", batch);
    out.put(flag(tf32, " tf32"), flag(promotes, " promoted"), flag(policy == WarpPolicy::rows, " split_rows"),
            flag(policy == WarpPolicy::columns, " split_columns"));
  }

  void check(const auto& require) const {
    for (const Region* region : {&a, &b, &c}) {
      require(shape_of(*region).size() == 2, "a gemm's operand isn't a matrix");
      require(is_float(region->buffer->dtype) == is_float(c.buffer->dtype), "a gemm mixes floats and integers");
    }
    std::vector<int> left = shape_of(a), right = shape_of(b);
    if (transpose_a) std::ranges::reverse(left);
    if (transpose_b) std::ranges::reverse(right);
    require(left[0] % batch == 0 && left[1] * batch == right[0] && shape_of(c) == std::vector{left[0], right[1]},
            "a gemm's shapes disagree");
    require(c.buffer != a.buffer && c.buffer != b.buffer, "a gemm's result is an operand");
    require(clear && clear->dtype == DType::boolean, "a condition isn't a boolean");
  }
};

/// With the operands swapped and turned, so that their product is the transpose of c. A batch can't be.
inline Gemm transposed(Gemm gemm) {
  std::swap(gemm.a, gemm.b);
  gemm.transpose_a = !std::exchange(gemm.transpose_b, !gemm.transpose_a);
  return gemm;
}

inline constexpr int promotion_depth = 128;

/// Folds dimension `dim` of the source's shape with `op` (add, min, max, min_nan or max_nan), in `arithmetic_type` of
/// the target's dtype. The target's shape drops that dimension or has 1 there.
struct Reduce {
  Op op;
  Region source;
  Region target;
  int dim = 0;
  bool absolute = false;  ///< Folds the source's absolute values.
  bool clear = true;      ///< Otherwise the target's old value is folded in once.
  bool cluster = false;   ///< Folds the sources of all the cluster's blocks, in order. Each must run this statement.

  static void operands(auto& self, const auto& visit) {
    visit(self.source, Use::read);
    visit(self.target, self.clear ? Use::write : Use::update);
  }

  void print(auto& out) const {
    out.put("reduce_", name_of(op), " ", source, " -> ", target, " dim ", dim, flag(absolute, " absolute"),
            flag(!clear, " merge"), flag(cluster, " cluster"));
  }

  void check(const auto& require) const {
    constexpr std::array folds{Op::add, Op::min, Op::max, Op::min_nan, Op::max_nan};
    require(std::ranges::count(folds, op) != 0, "there is no such reduction");
    std::vector<int> shape = shape_of(source);
    require(dim >= 0 && dim < std::ssize(shape), "a dimension is out of range");
    shape[dim] = 1;
    if (shape_of(target).size() < shape.size()) shape.erase(shape.begin() + dim);
    require(shape_of(target) == shape, "a reduction's shapes disagree");
  }
};

/// An inclusive running sum between tiles of one shape, in `arithmetic_type` of the target's dtype; may be in place.
struct Scan {
  Region source;
  Region target;
  int dim = 0;
  bool reverse = false;

  static void operands(auto& self, const auto& visit) {
    visit(self.source, Use::read);
    visit(self.target, Use::write);
  }

  void print(auto& out) const { out.put("scan ", source, " -> ", target, " dim ", dim, flag(reverse, " reverse")); }

  void check(const auto& require) const {
    require(dim >= 0 && dim < std::ssize(shape_of(source)), "a dimension is out of range");
    require(shape_of(source) == shape_of(target), "a scan's shapes differ");
  }
};

/// One level of Sklansky's scan over `extent` elements: in each block of `2 * span`, the later half takes in the
/// element of the earlier half that is nearest to it. So a level's exchanges stay within one digit of a layout.
struct ScanStep {
  ScanStep(const Expr& index, int extent, int span, bool reverse);

  Expr takes;
  Expr partner;  ///< Always within the extent.
};

/// All of them, as a variant's alternatives beside `Others`.
template <class... Others>
using TileOperationOr = std::variant<Gemm, Reduce, Scan, Others...>;

template <class Node>
concept TileOperation = requires(TileOperationOr<> all) { all.template emplace<Node>(); };

}  // namespace tilejit::ir
