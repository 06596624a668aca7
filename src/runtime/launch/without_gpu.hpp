#pragma once
#include <tilejit/device.hpp>

#include "base/error.hpp"

namespace tilejit::detail {

/// What "auto" opens where no GPU can be used. Each library defines it, since only one has a simulator.
Device open_without_gpu(const Error& cause);

}  // namespace tilejit::detail
