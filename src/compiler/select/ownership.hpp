#pragma once
#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

/// Whether a loop can make an access to a fragment straight in its registers. That takes all of:
///  1. the indices depend on nothing but the loop's variables;
///  2. in every iteration, each thread that runs it holds the element;
///  3. at each step all threads hold it in the same register;
///  4. a write runs in every thread that holds the element.
bool is_in_registers(const ir::ElementAccess& access, const ir::Parallel& loop, const layout::FragmentLayout& fragment);

}  // namespace tilejit::passes
