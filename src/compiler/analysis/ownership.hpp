#pragma once
#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

/// Whether a loop can make an access to a fragment straight in its registers. That takes all of:
///  1. the indices depend on nothing but the loop's variables;
///  2. in every iteration, each thread that runs it holds the element;
///  3. at each step all threads hold it in the same register;
///  4. a write runs in every thread that holds the element.
bool is_in_registers(const ir::ElementAccess& access, const ir::Parallel& loop, const layout::FragmentLayout& fragment);

/// Where the threads find an element at one step of a loop.
struct ShuffleStep {
  int source_register = 0;
  std::vector<int> lanes;  ///< For each thread; -1 in the padding.
};

/// A step for each of the loop's registers, if a read meets 1 and 3, and each thread's warp holds its element.
std::optional<std::vector<ShuffleStep>> plan_shuffles(const ir::ElementAccess& access, const ir::Parallel& loop,
                                                      const layout::FragmentLayout& fragment);

/// Whether the access meets 1.
bool is_enumerable(const ir::ElementAccess& access, const ir::Parallel& loop);

/// The indices of such an access in one iteration.
std::vector<int> element_at(const ir::ElementAccess& access, const ir::Parallel& loop,
                            const std::vector<int>& iteration);

}  // namespace tilejit::passes
