#include "inspect/explain/resources.hpp"

#include <algorithm>
#include <array>

#include "base/math.hpp"
#include "compiler/layout/warp_grid.hpp"

namespace tilejit::explain {

Occupancy occupancy_of(const KernelPlan& plan, int registers, const Target& target) {
  // Each quarter of an SM has its own registers. The driver keeps some shared memory for every block.
  constexpr int quarters = 4, registers_in_quarter = 16384, register_step = 256;
  constexpr int reserved_bytes = 1024, byte_step = 128;
  const SmLimits& sm = target.limits;
  const int warps = ceil_div(plan.threads, layout::warp_size);
  const int warp_registers = round_up(std::max(registers, 1) * layout::warp_size, register_step);
  const std::array<std::pair<int, std::string_view>, 4> rooms{{
      {(target.shared_bytes + reserved_bytes) / round_up(plan.shared_bytes + reserved_bytes, byte_step),
       "shared memory"},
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
