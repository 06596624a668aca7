#pragma once
#include "compiler/layout/fragment_layout.hpp"

namespace tilejit::layout {

/// The layout of whatever no instruction constrains: each thread takes runs of up to `max_run` neighbours along
/// `inner_dim`, neighbouring threads take neighbouring runs, and there is as little padding as possible.
FragmentLayout coalesced_layout(const std::vector<int>& shape, int threads, int max_run, int inner_dim);

/// For a matrix that is wanted along both dimensions: each thread takes whole squares, and a warp 8 x 4 of them, the 8
/// along `inner_dim`. The side divides both extents.
FragmentLayout layout_of_squares(const std::vector<int>& shape, int threads, int side, int inner_dim);

}  // namespace tilejit::layout
