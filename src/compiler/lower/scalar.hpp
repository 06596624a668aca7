#pragma once
#include <map>

#include "compiler/ir/effects.hpp"
#include "compiler/ir/expr_map.hpp"
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// Lowers expressions and scalar statements, at block level or for one step of a `Parallel` loop.
class ScalarLowering {
 public:
  /// Only threads for which `is_writer` holds write memory or print.
  ScalarLowering(Context& context, Expr is_writer);

  /// Gives a loop variable its value. `offset` is the part that is the same in all threads, which chooses the register.
  void bind(const Var& var, const Expr& position, const Expr& offset);

  /// A pure expression; the memory reads that it needs are emitted first.
  Expr value(const Expr& expr);
  std::vector<Expr> values(const std::vector<Expr>& exprs);

  /// Null for a loop without an early exit.
  Expr goes_on(const ir::For& loop);
  /// Of an element of a fragment, a variable or a register array.
  thread::Registers registers_of(const Buffer& buffer, const std::vector<Expr>& indices) const;

  void lower(const ir::Block& block);
  void lower(const ir::Stmt& stmt);

  const Expr& is_writer() const { return is_writer_; }

 private:
  struct Guarded {
    thread::Address address;
    Expr guard;
  };

  /// `needed` tells when the value is used, so that what a `select` passes over isn't read.
  Expr value_if(const Expr& expr, const Expr& needed);
  Guarded locate(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& needed);
  void lower_store(const ir::Store& store);

  Context& context_;
  Expr is_writer_;
  std::map<Var, Expr> positions_;
  std::map<Var, Expr> offsets_;
  std::optional<ir::BufferSet> written_;  ///< By the block that is being lowered.
  ir::ExprMap<Expr> loaded_;              ///< What it has read of other memory, and needn't read again.
};

}  // namespace tilejit::lower
