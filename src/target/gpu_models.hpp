// The GPUs that code can be chosen for without one at hand.
#pragma once
#include <optional>
#include <span>
#include <string_view>
#include <tilejit/device.hpp>

#include "target/target.hpp"

namespace tilejit {

struct GpuModel {
  std::string_view name;
  int capability;
  int sm_count;
  std::string_view other_name;
};

/// The first of each capability is its default.
std::span<const GpuModel> gpu_models();

GpuTraits gpu_with(int capability, int sm_count);

/// The usual GPU for a target, if it has one.
std::optional<GpuTraits> default_gpu(const Target& target);

}  // namespace tilejit
