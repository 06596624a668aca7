#pragma once
#include "compiler/ir/expr_map.hpp"
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// Spreads a gather over the group: 128 bytes of a row for neighbouring threads, and then the rows.
class GatherLowering {
 public:
  /// Loads the rows' indices. They needn't wait for a slot, as the copies do.
  GatherLowering(Context& context, const ir::AsyncCopy& gather);

  void issue();

 private:
  /// Visits each of this thread's rows: its number among them, and where it is in the target.
  void for_each_row(const std::function<void(const Expr& step, const std::vector<Expr>& row)>& body);
  Expr at_position(Expr expr, const std::vector<Expr>& position) const;
  Expr with_loaded_indices(const Expr& expr, const Expr& step) const;
  void load_indices_in(const Expr& expr);

  Context& context_;
  const ir::AsyncCopy& gather_;
  std::vector<int> rows_;  ///< The target's shape without its columns.
  int runs_;               ///< In a row.
  int across_;             ///< The threads that share a row.
  int row_steps_;
  ir::ExprMap<Buffer> loaded_;  ///< Registers with a value for each of the thread's rows.
};

}  // namespace tilejit::lower
