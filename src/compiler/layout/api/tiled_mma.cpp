#include "base/error.hpp"
#include "compiler/layout/api/access.hpp"

namespace tilejit {
namespace {

constexpr int warp_rows = 16;
constexpr int k_bytes = 32;
constexpr int widest_wgmma = 256;

ThreadLayout published(layout::FragmentLayout layout) {
  return detail::LayoutAccess::make<ThreadLayout>(std::move(layout));
}

}  // namespace

TiledMma TiledMma::atom(std::string_view name) {
  for (const int m : {16, 64}) {
    for (int n = 8; n <= (m == 16 ? 8 : widest_wgmma); n += 8) {
      for (const int k : {8, 16, 32}) {
        if (name != fmt::format("m{}n{}k{}", m, n, k)) continue;
        TiledMma mma;
        mma.atom_m_ = m, mma.atom_n_ = n, mma.atom_k_ = k;
        return mma.over_warps(m / warp_rows, 1);
      }
    }
  }
  fail(
      "there is no such MMA atom. mma.sync has m16n8kK, and wgmma m64nNkK with N a multiple of 8 up to 256; K is 8 for "
      "tf32, 16 for f16 and bf16, or 32 for 8-bit types.");
}

TiledMma TiledMma::over_warps(int along_m, int along_n) const {
  constexpr int most = layout::max_block_threads / layout::warp_size;
  if (along_m < 1 || along_n < 1 || std::int64_t{along_m} * along_n > most) {
    fail("a block has from 1 to {} warps, not {}x{}.", most, along_m, along_n);
  }
  if (along_m * warp_rows % atom_m_ != 0) fail("wgmma's warps come in fours along M, so there can't be {}.", along_m);
  TiledMma mma = *this;
  mma.warps_m_ = along_m, mma.warps_n_ = along_n;
  if (has_tile_) return mma.over_tile(m_, n_, k_);
  mma.m_ = along_m * warp_rows, mma.n_ = along_n * atom_n_, mma.k_ = atom_k_;
  return mma;
}

TiledMma TiledMma::over_tile(int m, int n, int k) const {
  const int step_m = warps_m_ * warp_rows;
  const int step_n = warps_n_ * atom_n_;
  if (m < 1 || n < 1 || k < 1 || m % step_m != 0 || n % step_n != 0 || k % atom_k_ != 0) {
    fail("{}x{} warps with this atom take {}x{}x{} at a time, so they can't cover {}x{}x{}. Use multiples of that.",
         warps_m_, warps_n_, step_m, step_n, atom_k_, m, n, k);
  }
  for (const Coordinates& operand : {Coordinates{m, k}, {k, n}, {m, n}}) detail::check_shape(operand);
  TiledMma mma = *this;
  mma.m_ = m, mma.n_ = n, mma.k_ = k;
  mma.has_tile_ = true;
  return mma;
}

ThreadLayout TiledMma::a() const {
  return published(layout::left_operand_layout(m_, k_, k_bytes / atom_k_, {warps_m_, warps_n_}));
}

ThreadLayout TiledMma::b() const {
  if (atom_m_ != warp_rows) {
    fail("no thread holds wgmma's B: the instruction reads it from shared memory, where a swizzle atom lays it out.");
  }
  return published(layout::right_operand_layout(k_, n_, k_bytes / atom_k_, {warps_m_, warps_n_}));
}

ThreadLayout TiledMma::c() const { return published(layout::accumulator_layout(m_, n_, {warps_m_, warps_n_})); }

std::string TiledMma::to_string() const {
  std::string text =
      fmt::format("{} m{}n{}k{}", atom_m_ == warp_rows ? "mma.sync" : "wgmma", atom_m_, atom_n_, atom_k_);
  if (shape() == Coordinates{atom_m_, atom_n_, atom_k_}) return text;
  return fmt::format("{} over {}x{} warps and a {}x{}x{} tile", text, warps_m_, warps_n_, m_, n_, k_);
}

}  // namespace tilejit
