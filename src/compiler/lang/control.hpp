// Opens the scopes of loops and branches, for the user's and for those that spell out a tile operation.
#pragma once
#include "compiler/lang/tracer.hpp"

namespace tilejit::lang {

void check_threads(std::string_view keyword, int threads, Location where);

Scope& open_parallel(Tracer& tracer, const std::vector<int>& extents, std::string label, Location where);
Scope& open_serial(Tracer& tracer, const ir::Expr& start, const ir::Expr& stop, Location where);
Scope& open_branch(Tracer& tracer, const ir::Expr& condition, Location where);

}  // namespace tilejit::lang
