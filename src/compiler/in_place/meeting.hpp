// What must hold for two accesses to touch one element, as linear constraints.
#pragma once
#include <map>
#include <span>

#include "compiler/in_place/accesses.hpp"
#include "compiler/in_place/constraints.hpp"

namespace tilejit::passes::in_place {

/// One execution of a write and one of another access, to tensors that are one view. Each has its own unknown for every
/// counter, except in the `shared` frames, where both are in the same block, iteration or arm. Whatever isn't linear
/// becomes an unknown of which less is known, so the constraints allow every meeting that can happen.
class Meeting {
 public:
  enum class Side : std::uint8_t { write, other };

  Meeting(const Accesses& accesses, const Access& write, const Access& other, std::span<const Frame* const> shared);

  Linear value(const ir::Var& var, Side side);
  const Constraints& constraints() const { return known_; }

 private:
  /// A product, a quotient or a load. Equal operands give equal results.
  struct Call {
    ir::Op op;
    ir::Buffer tensor;
    std::vector<Linear> operands;
    Linear result;
    Side side;
  };

  struct Evaluation {
    ir::Expr expr;
    Side side;
    Linear result;
  };

  std::vector<Linear> execute(const Access& access, Side side);
  Constraints holds(const ir::Expr& condition, bool truth, Side side);
  Constraints compares(const ir::Expr& comparison, bool truth, Side side);

  bool is_shared(const ir::Var& var) const;
  bool is_shared(const ir::Expr& expr) const;
  Linear value(const ir::Expr& expr, Side side);
  Linear exact_value(const ir::Expr& expr, Side side);
  Linear selection(const ir::Expr& condition, const Linear& if_true, const Linear& if_false, Side side);
  Linear division(const ir::Expr& expr, Side side);
  Linear floor_quotient(const Linear& dividend, std::int64_t divisor, Side side);
  Linear product(const Linear& a, const Linear& b, Side side);
  Linear wrapped(const Linear& number, DType dtype);
  Linear call(ir::Op op, const ir::Buffer& tensor, std::vector<Linear> operands, Side side);
  Linear fresh() { return Linear::unknown(unknowns_++); }

  void relate(const Call& a, const Call& b);
  bool is_table_of_starts(const ir::Buffer& tensor) const;

  const Accesses& accesses_;
  std::span<const Frame* const> shared_;
  std::map<std::pair<ir::Var, Side>, Linear> variables_;
  std::vector<Evaluation> evaluations_;
  std::vector<Call> calls_;
  Constraints known_;
  int unknowns_ = 0;
  int nodes_ = 0;
};

}  // namespace tilejit::passes::in_place
