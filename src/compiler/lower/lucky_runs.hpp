// Runs in tensors that aren't aligned, but that may turn out to start on a wide boundary: a kernel can arrange that by
// beginning each row of an odd length a little early. A thread tests their addresses once, in front of its loop.
#pragma once
#include "compiler/layout/fragment_layout.hpp"
#include "compiler/lower/runs.hpp"

namespace tilejit::lower {

/// The runs along `lane` whose alignment is the same at each of a thread's `steps` over `vars`.
std::vector<Run> find_lucky_runs(const Context& context, const ir::Block& body, const std::vector<Var>& vars,
                                 const Var& lane, const layout::FragmentLayout& steps);

/// Whether all of them are aligned to their width in this thread.
Expr test_luck(Context& context, const std::vector<Run>& runs, const std::vector<Var>& vars,
               const layout::FragmentLayout& steps);

}  // namespace tilejit::lower
