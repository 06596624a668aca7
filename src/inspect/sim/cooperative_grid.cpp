#include "inspect/sim/cooperative_grid.hpp"

#include <tilejit/device.hpp>

#include "runtime/artifact/geometry.hpp"

namespace tilejit::sim {

void CooperativeGrid::run(std::string_view kernel, std::int64_t blocks, int blocks_on_sm,
                          const std::function<void(int)>& body) {
  require_resident(kernel, blocks, blocks_on_sm * GpuTraits{}.sm_count);
  blocks_.run(static_cast<int>(blocks), body);
}

void CooperativeGrid::await(const std::byte* counter, DType dtype, Value value, bool exactly) {
  const auto is_reached = [&] {
    const Value seen{load_bits(counter, dtype)};
    return exactly ? seen.bits == value.bits : seen.integer() >= value.integer();
  };
  if (!is_reached() && !blocks_.await(is_reached))
    fail("this wait never ends: every block must reach each grid_barrier, and some flag or block stays behind");
}

int blocks_on_sm(int threads) {
  constexpr int most_threads = 2048, most_blocks = 32;
  return std::min(most_threads / threads, most_blocks);
}

}  // namespace tilejit::sim
