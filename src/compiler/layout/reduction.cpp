#include "compiler/layout/reduction.hpp"

#include <bit>
#include <numeric>

#include "compiler/layout/warp_grid.hpp"

namespace tilejit::layout {

Exchange exchange_for(const FragmentLayout& layout, int dim) {
  constexpr int part = 0;
  constexpr int repeat = 1;
  Exchange exchange;
  int weight = 1;
  for (const Digit& digit : layout.threads) {
    if (digit.dim == dim) {
      const bool in_lane_bits = weight < warp_size && std::has_single_bit(static_cast<unsigned>(weight));
      const int shuffled = in_lane_bits ? std::gcd(digit.extent, warp_size / weight) : 1;
      for (int bit = 1; bit < shuffled; bit *= 2) exchange.shuffle_masks.push_back(bit * weight);
      exchange.digits.push_back({shuffled, repeat, 1});
      exchange.digits.push_back({digit.extent / shuffled, part, exchange.parts});
      exchange.parts *= digit.extent / shuffled;
    } else {
      exchange.digits.push_back({digit.extent, digit.dim == replicated ? repeat : replicated, 1});
    }
    weight *= digit.extent;
  }
  return exchange;
}

FragmentLayout reduced(const FragmentLayout& layout, int dim) {
  std::vector<int> dims(layout.shape.size());
  std::iota(dims.begin(), dims.end(), 0);
  dims[dim] = -1;
  return project(layout, dims);
}

}  // namespace tilejit::layout
