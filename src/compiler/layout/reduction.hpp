#pragma once
#include "compiler/layout/fragment_layout.hpp"

namespace tilejit::layout {

/// How the threads that hold parts of one result meet.
struct Exchange {
  std::vector<int> shuffle_masks;  ///< Lanes that differ in these bits combine first.
  /// Then shared memory joins what is left. These digits of the thread's number give its part in dimension 0, and
  /// whether it repeats another thread (a non-zero sum) in dimension 1.
  std::vector<Digit> digits;
  int parts = 1;
};

Exchange exchange_for(const FragmentLayout& layout, int dim);

/// The layout of the results, with extent 1 in `dim`.
FragmentLayout reduced(const FragmentLayout& layout, int dim);

}  // namespace tilejit::layout
