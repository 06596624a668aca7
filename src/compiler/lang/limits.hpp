// Past these the tracer refuses a program. Rank and the number of arguments are limited in artifact/signature.hpp.
#pragma once
#include <cstdint>

namespace tilejit::lang {

inline constexpr int max_statements = 100'000;
inline constexpr int max_tiles = 10'000;  ///< Variables included.
inline constexpr int max_nesting = 64;    ///< Also of the exits in a kernel, and of views of views.
/// For a tile, a region and the iterations of a `Parallel` loop.
inline constexpr std::int64_t max_tile_elements = 1 << 20;
inline constexpr int max_threads = 1024;
/// A larger count is lowered to this, not refused, since the count is a maximum.
inline constexpr int max_stages = 32;
/// Each takes one of a block's 16 named barriers, and one more joins the whole block.
inline constexpr int max_roles_and_events = 15;
inline constexpr int max_slots = 32;
inline constexpr int max_cluster = 8;  ///< What every GPU with clusters can hold.
inline constexpr int max_teams = 3;
inline constexpr int max_alignment = 256;
/// The GPU's printf takes 32 arguments.
inline constexpr int max_printed_values = 31;
/// For all of a function's large expressions together, which can be few statements and still too much code.
inline constexpr int max_expression_nodes = 2'000'000;
/// For an expression built outside any kernel, where there is no place to name its parts.
inline constexpr int max_launch_expression_nodes = 4096;

}  // namespace tilejit::lang
