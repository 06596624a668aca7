#include "inspect/explain/resources.hpp"

#include <algorithm>
#include <array>

#include "base/math.hpp"
#include "compiler/layout/warp_grid.hpp"

namespace tilejit::explain {

Occupancy occupancy_of(const KernelPlan& plan, int registers, const Target& target) {
  // Each quarter of an SM has its own registers.
  constexpr int quarters = 4, registers_in_quarter = 16384, register_step = 256;
  const SmLimits& sm = target.limits;
  const int warps = ceil_div(plan.threads, layout::warp_size);
  const int warp_registers = round_up(std::max(registers, 1) * layout::warp_size, register_step);
  const std::array<std::pair<int, std::string_view>, 4> rooms{{
      {static_cast<int>(target.blocks_of(plan.shared_bytes)), "shared memory"},
      {registers_in_quarter / warp_registers * quarters / warps, "registers"},
      {sm.warps / warps, "threads"},
      {sm.blocks, "the number of blocks"},
  }};
  const int blocks = std::ranges::min(rooms).first;
  Occupancy occupancy{blocks, blocks * warps, sm.warps};
  for (const auto& [room, name] : rooms) {
    if (room == blocks) occupancy.limits.push_back(name);
  }
  return occupancy;
}

}  // namespace tilejit::explain
