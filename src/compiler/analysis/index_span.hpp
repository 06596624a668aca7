// The indices that a loop's access can reach, so that loops over different parts of a buffer need no barrier.
#pragma once
#include <vector>

#include "compiler/ir/effects.hpp"
#include "compiler/ir/sum.hpp"

namespace tilejit::passes {

/// Along one dimension: an origin that all iterations share, plus one of the offsets.
struct IndexSpan {
  ir::Sum origin;  ///< Without a constant.
  ir::Interval offsets;

  bool uses(const ir::Var& var) const;
  /// Makes it cover all earlier iterations of the loop over `counter` instead. Returns whether it could.
  bool step_back(const ir::Var& counter);
  bool operator==(const IndexSpan& other) const;
};

/// One for each index. `inner` are the variables that differ between iterations.
std::vector<IndexSpan> spans_of(const ir::ElementAccess& access, const std::vector<ir::Var>& inner);

/// Whether accesses to one buffer can't share an element. Either may have no spans, if they are unknown.
bool are_apart(const std::vector<IndexSpan>& a, const std::vector<IndexSpan>& b);

}  // namespace tilejit::passes
