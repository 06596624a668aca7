#pragma once
#include <map>
#include <set>

#include "compiler/thread/module.hpp"

namespace tilejit::explain {

/// Which variables and register arrays may differ between the lanes of a warp.
class Divergence {
 public:
  explicit Divergence(const thread::Kernel& kernel);

  bool varies(const ir::Var& var) const { return varying_.contains(var.get()); }
  bool varies(const ir::Expr& expr) const;

 private:
  /// `fork` is the innermost branch or loop around the block at which lanes may part.
  void visit(const thread::Block& block, const thread::Stmt* fork);

  std::map<const void*, const thread::Stmt*> declared_under_;
  std::set<const void*> varying_;
};

}  // namespace tilejit::explain
