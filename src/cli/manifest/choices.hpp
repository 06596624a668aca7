// The parts of a manifest that stand for several things: a parameter's values, and the machines to compile for.
#pragma once
#include <optional>
#include <vector>

#include "cli/manifest/place.hpp"
#include "runtime/launch/parameter_list.hpp"

namespace tilejit::cli {

/// Nothing stands for the parameter's default.
using Choice = std::optional<ParameterValue>;

/// A value, null, a range, or a list of them, in the type of parameter `index`. Stops once it has more than `limit`.
std::vector<Choice> read_values(const Place& place, const detail::ParameterList& parameters, std::size_t index,
                                std::size_t limit);

struct Machine {
  std::string target;
  std::optional<GpuTraits> gpu;  ///< Unset if none is named and the target has no usual one.
  bool serves = false;           ///< The GPU is named, and no other target suits it better, so this code must fit it.
};

/// Each target with each GPU that runs it, or with its usual GPU if none does.
std::vector<Machine> read_machines(const std::optional<Place>& targets, const std::optional<Place>& gpus);

}  // namespace tilejit::cli
