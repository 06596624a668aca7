// Traversal of the tile IR.
#pragma once
#include <functional>

#include "compiler/ir/program.hpp"

namespace tilejit::ir {

/// Visits every statement, nested ones too, a parent before its children.
void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visit);
bool any_stmt(const Block& block, const std::function<bool(const Stmt&)>& test);

/// Visits the block-level statements that are no loop or branch. It doesn't enter `Parallel`.
void for_each_operation(const Block& block, const std::function<void(const Stmt&)>& visit);

/// Visits the root of each expression that the statement itself holds, leaving out nested statements.
void for_each_expr(const Stmt& stmt, const std::function<void(const Expr&)>& visit);

/// The statement with `transform` applied to each block that it holds directly.
Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& transform);

/// The statement with `transform` applied to each expression that `for_each_expr` visits.
Stmt map_exprs(const Stmt& stmt, const std::function<Expr(const Expr&)>& transform);

/// Rebuilds a block bottom-up: `expand` appends to `out` whatever replaces a statement. It doesn't enter `Parallel`.
Block expand_stmts(const Block& block, const std::function<void(const Stmt&, Block& out)>& expand);

/// Applies `transform` to every expression, those of nested statements too.
Block map_all_exprs(const Block& block, const std::function<Expr(const Expr&)>& transform);

/// Whether any expression, in nested statements too, uses `var`.
bool uses(const Block& block, const Var& var);

/// The variables that the statement itself binds.
std::vector<Var> vars_bound_by(const Stmt& stmt);
/// Those of every statement, nested ones too.
std::vector<Var> vars_bound_in(const Block& block);

/// Replaces `var` throughout.
Block substitute(const Block& block, const Var& var, const Expr& value);

/// A copy that binds variables of its own, and so may stand beside the original.
Block with_fresh_vars(const Block& block);

/// Turns every access of `from` into one of `to`, with `leading` indices put first.
Block redirect(const Block& block, const Buffer& from, const Buffer& to, const std::vector<Expr>& leading = {});

}  // namespace tilejit::ir
