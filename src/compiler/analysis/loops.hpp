// Building the `Parallel` loops that spell out tile operations.
#pragma once
#include <functional>
#include <string>

#include "compiler/ir/program.hpp"

namespace tilejit::passes {

using Position = std::vector<ir::Expr>;

ir::Parallel make_loop(std::string label, const std::vector<int>& shape,
                       const std::function<ir::Block(const Position&)>& body);

/// A loop that stores `value` at each position of the region.
ir::Parallel assign_each(std::string label, const ir::Region& target, const Location& where,
                         const std::function<ir::Expr(const Position&)>& value);

ir::Expr element(const ir::Region& region, const Position& position);

/// Whether the position comes before every axis's `valid` count.
ir::Expr within_valid(const ir::Region& region, const Position& position);

ir::Copy plain_copy(const ir::Region& source, const ir::Region& target);

/// The source and the target must not overlap.
ir::Parallel copy_loop(const ir::Copy& copy, const Location& where);

/// Copies all of a tile, with the threads that `layout` names.
ir::Stmt whole_copy_loop(const ir::Buffer& from, const ir::Buffer& to, const layout::FragmentLayout& layout,
                         const Location& where);

/// Whether the statement copies from a tensor to a shared tile.
bool loads_tile(const ir::Stmt& stmt);

/// "A to a".
std::string describe(const ir::Copy& copy);

}  // namespace tilejit::passes
