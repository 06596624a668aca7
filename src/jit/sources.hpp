#pragma once
#include <memory>
#include <optional>
#include <tilejit/runtime.hpp>

#include "jit/recorder.hpp"
#include "runtime/cache/bundle.hpp"
#include "runtime/cache/disk_cache.hpp"

namespace tilejit::detail {

/// Where a runtime's code comes from and where its use is noted, under one set of options.
struct Sources {
  /// Asks the environment for what `options` leaves unset, and reads the bundle.
  explicit Sources(const RuntimeOptions& options);

  /// The disk cache's code, unless another NVRTC should compile it again.
  std::optional<Artifact> cached(const cache::Digest& key) const;

  bool sealed;
  std::shared_ptr<const cache::Bundle> bundle;
  /// None for a sealed bundle, so that a machine with a warm cache misses just what every other one will.
  std::optional<cache::DiskCache> disk;
  std::optional<Recorder> recorder;
};

}  // namespace tilejit::detail
