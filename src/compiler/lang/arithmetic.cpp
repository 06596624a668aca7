#include "compiler/lang/arithmetic.hpp"

#include "compiler/lang/tracer.hpp"
#include "compiler/lang/types.hpp"

namespace tilejit::lang {

using ir::Op;

void require_integers(std::string_view name, const Term& a, const Term& b) {
  for (const DType dtype : {a.node->dtype, b.node->dtype}) {
    if (is_float(dtype)) {
      fail_at(a.where, "{} takes integers, but an operand is {}. Convert it with cast() or reinterpret().", name,
              dtype);
    }
  }
}

Expr binary(Op op, const Operand& a, const Operand& b) {
  const Term left = term_of(a);
  const Term right = term_of(b);
  const DType dtype = common_type(left, right);
  std::vector<ir::Expr> operands{to_type(dtype, left), to_type(dtype, right)};
  const bool divides = op == Op::divide || op == Op::remainder || op == Op::floor_div || op == Op::floor_mod;
  if (divides && ir::as_integer(operands[1]) == 0) detail::fail_division_by_zero(left.where);
  return make_expr(ir::apply(op, std::move(operands)), left.where);
}

Expr integer_binary(Op op, std::string_view name, const Operand& a, const Operand& b) {
  require_integers(name, term_of(a), term_of(b));
  return binary(op, a, b);
}

}  // namespace tilejit::lang
