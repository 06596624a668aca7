#include "gemm/host/side.hpp"

#include <algorithm>
#include <tilejit/lang/math.hpp>

namespace tilejit::kernels {
namespace {

/// Smaller pieces cost more in loads than they save in rows.
constexpr int piece_rows = 32;

int last_rows(const GemmSide& side) { return (side.extent - 1) % side.tile + 1; }

/// A second piece delays the start, and rows outside delay every step. So the longer K is, the fewer are harmless.
bool is_harmless(const GemmSide& side, int rows_outside) {
  constexpr int harmless_bytes = 96 << 10;
  return rows_outside < piece_rows && rows_outside * side.row_bytes < harmless_bytes;
}

}  // namespace

std::vector<int> GemmSide::pieces() const {
  const int first = lang::ceildiv(is_dynamic ? piece_rows : last_rows(*this), grain) * grain;
  if (!is_dynamic && (extent < grain || is_harmless(*this, tile - first))) return {tile};
  const int most = is_dynamic ? first : extent / grain * grain;
  std::vector<int> sizes{std::min(first, tile)};
  for (int left = tile - first; left > 0; left -= sizes.back()) sizes.push_back(std::min(left, most));
  return sizes;
}

int GemmSide::rows_outside() const {
  int outside = 0, inside = last_rows(*this);
  for (const int size : pieces()) {
    outside += std::max(size - (inside > 0 ? inside : extent), 0);
    inside -= size;
  }
  return outside;
}

}  // namespace tilejit::kernels
