#pragma once
#include <functional>
#include <span>

#include "compiler/ir/expr.hpp"

namespace tilejit::passes::in_place {

/// The numbers whose mixed-radix digits are all among `indices`, so that equal indices mean equal numbers. That isn't
/// linear where the radices are dynamic. `is_fixed` says which expressions may serve as radices.
///
///   i / (N * M),  i / N % M,  i % N,  j   ->   i
std::vector<ir::Expr> spelled_numbers(std::span<const ir::Expr> indices,
                                      const std::function<bool(const ir::Expr&)>& is_fixed);

}  // namespace tilejit::passes::in_place
