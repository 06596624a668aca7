// The order in which independent statements are written must not decide a loop's speed.
#pragma once
#include <cstdint>
#include <string>

#include "compiler/lower/lower.hpp"

namespace tilejit::fuzz {

/// The program with the independent statements of its pipelined loops in a random order.
ir::Program permuted(ir::Program program, std::uint64_t seed);

/// Of an iteration of each loop that the scheduler was free to order, ascending.
std::vector<int> estimated_cycles(const lower::Lowering& lowering);

/// Says so if those differ by more than 5%, for the same work.
std::string difference_in_cycles(const lower::Lowering& written, const lower::Lowering& reordered);

}  // namespace tilejit::fuzz
