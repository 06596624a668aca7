#pragma once
#include <memory>
#include <optional>
#include <tilejit/runtime.hpp>

#include "runtime/cache/bundle.hpp"
#include "runtime/cache/disk_cache.hpp"
#include "runtime/launch/recorder.hpp"

namespace tilejit::detail {

/// Where a runtime's code comes from and where its use is noted, under one set of options.
struct Sources {
  /// Asks the environment for what `options` leaves unset, and reads the bundle.
  explicit Sources(const RuntimeOptions& options);

  bool sealed;
  std::shared_ptr<const cache::Bundle> bundle;
  /// None for a sealed bundle, so that a machine with a warm cache misses just what every other one will.
  std::optional<cache::DiskCache> disk;
  std::optional<Recorder> recorder;
};

}  // namespace tilejit::detail
