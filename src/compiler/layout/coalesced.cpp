#include "compiler/layout/coalesced.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "base/math.hpp"

namespace tilejit::layout {
namespace {

struct Share {
  std::vector<int> threads;  ///< For each dimension, innermost first.
  double cost = std::numeric_limits<double>::infinity();
};

/// The steps that a thread takes along one dimension, weighted against uncoalesced rows and against thread counts that
/// shuffles can't span.
double cost_of(int extent, int threads, bool innermost) {
  double cost = ceil_div(extent, threads);
  if (innermost && threads < std::min(extent, 8)) cost *= threads < 4 ? 2 : 1.25;
  if (!std::has_single_bit(static_cast<unsigned>(threads)) && threads % 32 != 0) cost *= 1.1;
  return cost;
}

Share best_share(std::span<const int> extents, int threads, bool innermost) {
  if (extents.empty()) return {{}, 1};
  Share best;
  for (int taken = 1; taken <= threads; ++taken) {
    if (threads % taken != 0) continue;
    Share share = best_share(extents.subspan(1), threads / taken, false);
    share.cost *= cost_of(extents[0], taken, innermost);
    share.threads.insert(share.threads.begin(), taken);
    if (share.cost <= best.cost) best = std::move(share);
    if (taken >= extents[0] && (extents[0] == 1 || std::has_single_bit(static_cast<unsigned>(taken)))) break;
  }
  return best;
}

}  // namespace

FragmentLayout coalesced_layout(const std::vector<int>& shape, int threads, int max_run, int inner_dim) {
  // Shorter runs where long ones would leave threads idle.
  int run = max_run;
  while (run > 1 && (shape[inner_dim] % run != 0 || (run > 2 && product(shape) < std::int64_t{run} * threads / 2)))
    run /= 2;

  std::vector<int> dims{inner_dim};
  std::vector<int> extents{shape[inner_dim] / run};
  for (int dim = count_of(shape) - 1; dim >= 0; --dim) {
    if (dim != inner_dim) dims.push_back(dim), extents.push_back(shape[dim]);
  }

  FragmentLayout layout{shape, {}, {{run, inner_dim, 1}}};
  const Share share = best_share(extents, threads, true);
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const int unit = i == 0 ? run : 1;
    layout.threads.push_back({share.threads[i], dims[i], unit});
    layout.registers.push_back({ceil_div(extents[i], share.threads[i]), dims[i], unit * share.threads[i]});
  }
  layout.threads.push_back({threads / slot_count(layout.threads), replicated, 0});
  return canonical(std::move(layout));
}

FragmentLayout layout_of_squares(const std::vector<int>& shape, int threads, int side, int inner_dim) {
  FragmentLayout layout{shape};
  std::vector<int> patch(2), patches(2);
  for (const int dim : {inner_dim, 1 - inner_dim}) {
    const int count = std::gcd(shape[dim] / side, dim == inner_dim ? 8 : 4);
    layout.registers.push_back({side, dim, 1});
    layout.threads.push_back({count, dim, side});
    patch[dim] = count * side;
    patches[dim] = shape[dim] / patch[dim];
  }
  const FragmentLayout rest = coalesced_layout(patches, threads / slot_count(layout.threads), 1, inner_dim);
  for (const auto digits : {&FragmentLayout::threads, &FragmentLayout::registers}) {
    for (Digit digit : rest.*digits) {
      if (digit.dim != replicated) digit.stride *= patch[digit.dim];
      (layout.*digits).push_back(digit);
    }
  }
  return canonical(std::move(layout));
}

}  // namespace tilejit::layout
