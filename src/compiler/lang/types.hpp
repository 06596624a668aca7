// The language's type rules. Every conversion that they imply becomes an explicit cast.
#pragma once
#include <string_view>

#include "compiler/lang/access.hpp"

namespace tilejit::lang {

/// Refuses a `DType` that was cast from a stray integer.
void check_dtype(DType dtype, Location where);

/// The same, and refuses a packed one. `what` names the use in an error.
void check_whole_bytes(std::string_view what, DType dtype, Location where);

/// The type in which arithmetic on the two is done.
DType common_type(const Term& a, const Term& b);

/// Converts implicitly, as for an operand or a store. A C++ number must fit an integer type exactly.
ir::Expr to_type(DType dtype, const Term& value);

/// The value in its own arithmetic type.
ir::Expr promoted(const Term& value);

/// Whether the value is non-zero.
ir::Expr to_condition(const Term& value);

/// An integer as an i32. A wider one saturates, so that what is out of range stays so. `what` names it in an error.
ir::Expr to_index(const Term& value, std::string_view what);

/// A positive extent that is known while tracing.
int to_static_extent(const Term& value, std::string_view what);

}  // namespace tilejit::lang
