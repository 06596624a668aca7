#include "runtime/launch/loaded_code.hpp"

#include "base/error.hpp"
#include "runtime/artifact/requirements.hpp"
#include "runtime/cache/entry.hpp"
#include "runtime/driver/version.hpp"

namespace tilejit::detail {
namespace {

/// The driver's own errors for these name no cause.
void check_loadable(const cuda::Gpu& gpu, const Artifact& artifact) {
  if (const std::string lack = lack_of_room(artifact, gpu.capability()); !lack.empty()) {
    fail("can't load {} on the {}: {}.", artifact.label, gpu.model(), lack);
  }
  if (cuda::driver_loads(artifact.nvrtc_version)) return;
  const int driver = cuda::driver_version().value_or(0);
  fail(
      "can't load {}: NVRTC {} compiled it, and this driver supports CUDA {}. Upgrade the driver, or compile it with "
      "TILEJIT_NVRTC set to an NVRTC {}.",
      artifact.label, version_text(artifact.nvrtc_version), version_text(driver), driver / 1000);
}

}  // namespace

const cuda::Executable& LoadedCode::load(const cuda::Gpu& gpu, const Artifact& artifact) {
  const cache::Digest digest = cache::digest_of_code(artifact);
  const cuda::CompileScope scope;  // A forked child must not inherit the lock.
  std::unique_lock lock(mutex_);
  Once<cuda::Executable>& slot = executables_[{&gpu, digest}];
  lock.unlock();
  return slot.get([&] {
    check_loadable(gpu, artifact);
    cuda::Executable executable(gpu, artifact);
    bytes_ += artifact.cubin.size();
    return executable;
  });
}

void LoadedCode::unload() {
  const cuda::CompileScope scope;
  const std::scoped_lock lock(mutex_);
  const auto executables = std::exchange(executables_, {});
  bytes_ = 0;
  for (const auto& [key, slot] : executables) {
    if (const cuda::Executable* executable = slot.peek()) executable->unload();
  }
}

}  // namespace tilejit::detail
