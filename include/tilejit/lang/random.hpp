// Counter-based random numbers: Philox4x32-10, with cuRAND's seed, subsequence and offset.
#pragma once
#include <array>
#include <tilejit/lang/expr.hpp>

namespace tilejit::lang {

/// Four u32 values. The arguments are integers of up to 64 bits.
std::array<Expr, 4> philox(const Operand& seed, const Operand& subsequence, const Operand& offset);

/// Word `index % 4` of offset `index / 4`. Four neighbouring iterations of a `Parallel` loop share one Philox call.
Expr random_bits(const Operand& seed, const Operand& subsequence, const Operand& index);

/// The top 24 of those bits, as an f32 from 0 to just under 1.
Expr random_uniform(const Operand& seed, const Operand& subsequence, const Operand& index);

}  // namespace tilejit::lang
