// What is known of the integers that a thread computes, given that they wrap.
#pragma once
#include "compiler/ir/expr.hpp"

namespace tilejit::thread {

/// Whether the expression stays clear of both ends of i32, and so doesn't wrap.
bool is_bounded(const ir::Expr& expr);

/// The range of the values that an integer really takes; all of i32 stands for "unknown".
ir::Interval values_of(const ir::Expr& expr);

}  // namespace tilejit::thread
