// What can be proved about the floats in fragments, by following the statements that compute them.
#pragma once
#include <map>

#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

/// Each fragment's elements at one point of a kernel, as an expression of unknowns. Every claim allows NaN too.
///
///   old(i) = top(i); top(i) = max(top(i), x(i)); scale(i) = exp(old(i) - top(i))   =>   scale(i) lies in [0, 1]
class KnownValues {
 public:
  /// Moves past a statement. Of one that nests others, it learns only that what they write has changed.
  void pass(const ir::Stmt& stmt);

  /// The same for a statement of this loop's own body.
  void pass(const ir::Stmt& stmt, const ir::Parallel& loop);

  void assume_non_negative(const ir::Buffer& fragment);

  bool is_non_negative(const ir::Buffer& fragment) const;
  bool is_from_zero_to_one(const ir::Expr& value) const;

 private:
  /// `value` is the element at `indices`. One of them is null where the extent is 1.
  struct Definition {
    std::vector<ir::Var> indices;
    ir::Expr value;
  };

  static Definition unknown(const ir::Buffer& fragment);
  ir::Expr resolved(const ir::Expr& expr) const;

  std::map<ir::Buffer, Definition> fragments_;
  std::map<ir::Var, ir::Expr> variables_;
};

}  // namespace tilejit::passes
