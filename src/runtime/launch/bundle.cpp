#include <fmt/format.h>

#include <map>
#include <set>
#include <tilejit/bundle.hpp>

#include "base/error.hpp"
#include "runtime/artifact/requirements.hpp"
#include "runtime/artifact/variant_text.hpp"
#include "runtime/launch/backend.hpp"
#include "runtime/launch/bundle_lookup.hpp"
#include "runtime/launch/jit_access.hpp"

namespace tilejit {
namespace detail {

/// What a `Bundle` stands for.
class OpenBundle {
 public:
  explicit OpenBundle(const Runtime& runtime) : file(Engine::of(runtime)->sources()->bundle) {
    if (!file) fail("this runtime has no bundle; name one in TILEJIT_BUNDLE or in the runtime's options.");
    for (const cache::BundledKernel& kernel : file->contents().kernels) {
      kernels.emplace(kernel.name, JitAccess::from_bundle(runtime, ParameterList::of(kernel), file));
    }
  }

  template <class Visit>
  void for_each_code(Visit visit) const {
    for (const cache::BundledKernel& kernel : file->contents().kernels) {
      for (const cache::BundledFunction& function : kernel.functions) {
        for (const cache::BundledCode& code : function.codes) visit(kernel, function, code);
      }
    }
  }

  std::shared_ptr<const cache::Bundle> file;
  std::map<std::string, Jit, std::less<>> kernels;
};

}  // namespace detail

Bundle::Bundle(const std::string& path) : Bundle(Runtime({.bundle = path, .sealed = true})) {}

Bundle::Bundle(const Runtime& runtime) : runtime_(runtime), open_(std::make_shared<detail::OpenBundle>(runtime)) {}

std::vector<BundleEntry> Bundle::entries() const {
  std::vector<BundleEntry> entries;
  open_->for_each_code([&](const auto& kernel, const auto& function, const cache::BundledCode& code) {
    entries.push_back({kernel.name, {}, code.artifact.target, to_string(code.variant), code.artifact.nvrtc_version});
    for (std::size_t i = 0; i < function.parameters.size(); ++i) {
      entries.back().parameters.push_back(
          {kernel.parameters.empty() ? "" : kernel.parameters[i].name, detail::value_of(function.parameters[i])});
    }
  });
  return entries;
}

const std::string& Bundle::manifest() const { return open_->file->contents().manifest; }

Jit Bundle::kernel(std::string_view name) const {
  if (const auto found = open_->kernels.find(name); found != open_->kernels.end()) return found->second;
  fail("the bundle '{}' has no kernel '{}'; its kernels are: {}.", open_->file->path(), name,
       detail::kernel_names(*open_->file));
}

std::size_t Bundle::preload(Device device) const {
  const std::optional<cuda::Gpu>& gpu = detail::Backend::of(device).gpu;
  if (!gpu) return 0;
  const cuda::ContextScope context(*gpu);
  std::size_t count = 0;
  std::set<std::string> other_targets;
  std::string too_large;
  bool has_own_target = false;
  open_->for_each_code([&](const auto&, const auto&, const cache::BundledCode& code) {
    if (!runs_on(parse_target(code.artifact.target), gpu->capability())) {
      other_targets.insert(code.artifact.target);
    } else if (const std::string lack = lack_of_room(code.artifact, gpu->capability()); !lack.empty()) {
      too_large = fmt::format("{}: {}", code.artifact.label, lack);
    } else {
      detail::Engine::of(runtime_)->loaded.load(*gpu, code.artifact);
      ++count;
      has_own_target |= parse_target(code.artifact.target).capability == gpu->capability();
    }
  });
  if (!has_own_target && !too_large.empty()) {  // Otherwise that code is there for another GPU.
    fail("the bundle '{}' doesn't fit the {}. {}.", open_->file->path(), gpu->model(), too_large);
  }
  if (count == 0 && !other_targets.empty()) {
    fail("the bundle '{}' has code for {}, and none of it runs on the {}; add {} to the manifest's targets.",
         open_->file->path(), fmt::join(other_targets, ", "), gpu->model(), best_target(gpu->capability()).name);
  }
  return count;
}

}  // namespace tilejit
