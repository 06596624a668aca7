#pragma once
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/cache/hash.hpp"
#include "runtime/driver/executable.hpp"
#include "runtime/launch/once.hpp"

namespace tilejit::detail {

/// A runtime's code on GPUs. Each cubin is loaded once on each, however many `Jit`s come and go.
class LoadedCode {
 public:
  const cuda::Executable& load(const cuda::Gpu& gpu, const Artifact& artifact);

  /// No other thread may be in `load`, or launching what it gave.
  void unload();

  std::uint64_t bytes() const { return bytes_; }

 private:
  std::mutex mutex_;
  std::map<std::pair<const cuda::Gpu*, cache::Digest>, Once<cuda::Executable>> executables_;
  std::atomic<std::uint64_t> bytes_;
};

}  // namespace tilejit::detail
