// What a kernel takes of an SM.
#pragma once
#include <string_view>
#include <vector>

#include "runtime/artifact/launch_plan.hpp"
#include "target/target.hpp"

namespace tilejit::explain {

struct Occupancy {
  int blocks = 0;  ///< On one SM.
  int warps = 0;
  int most_warps = 0;
  std::vector<std::string_view> limits;  ///< What keeps another block out.
};

Occupancy occupancy_of(const KernelPlan& plan, int registers, const Target& target);

}  // namespace tilejit::explain
