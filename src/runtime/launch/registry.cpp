#include <map>
#include <mutex>
#include <tilejit/bundle.hpp>
#include <tilejit/jit.hpp>

#include "base/error.hpp"
#include "runtime/driver/compile_scope.hpp"
#include "runtime/launch/bundle_lookup.hpp"

namespace tilejit {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, Jit, std::less<>> kernels;
  std::pair<std::shared_ptr<const cache::Bundle>, std::optional<Bundle>> bundled;  ///< Keeps its `Jit`s.
};

Registry& registry() {
  return cuda::made_once([] { return Registry(); });  // Never destroyed: a plugin's code may be gone by then.
}

}  // namespace

void register_kernel(const Jit& jit) {
  const cuda::ForkSafeLock lock(registry().mutex);
  if (registry().kernels.try_emplace(jit.name(), jit).first->second != jit) {
    fail("another kernel is already registered as '{}'; give one of them a different name.", jit.name());
  }
}

Jit find_kernel(std::string_view name) {
  const cuda::ForkSafeLock lock(registry().mutex);
  const auto& kernels = registry().kernels;
  if (const auto found = kernels.find(name); found != kernels.end()) return found->second;
  const auto bundle = detail::Engine::of(Runtime::global())->sources()->bundle;
  if (bundle && bundle->kernel(name) != nullptr) {
    if (registry().bundled.first != bundle) registry().bundled = {bundle, Bundle()};
    return registry().bundled.second->kernel(name);
  }
  std::string known;
  for (const auto& kernel : kernels) known += (known.empty() ? "" : ", ") + kernel.first;
  fail(
      "no kernel is registered as '{}'; the registered kernels are: {}{}. Register it, load its plugin, or set "
      "TILEJIT_BUNDLE to a bundle that has it.",
      name, known.empty() ? "none" : known, bundle ? "; the bundle's are: " + detail::kernel_names(*bundle) : "");
}

std::vector<Jit> registered_kernels() {
  const cuda::ForkSafeLock lock(registry().mutex);
  std::vector<Jit> kernels;
  for (const auto& kernel : registry().kernels) kernels.push_back(kernel.second);
  return kernels;
}

}  // namespace tilejit
