#include "runtime/launch/bundled_specialization.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "runtime/artifact/geometry.hpp"
#include "runtime/launch/bundle_lookup.hpp"

namespace tilejit::detail {
namespace {

const cache::BundledFunction& function_in(const cache::Bundle& bundle, const Call& call) {
  const cache::BundledFunction* function = bundle.function(call.kernel->kernel(), call.values);
  if (function == nullptr) fail("{}", explain_absence(bundle, call));
  return *function;
}

}  // namespace

BundledSpecialization::BundledSpecialization(Owner owner, const Call& call,
                                             const std::shared_ptr<const cache::Bundle>& bundle)
    : Specialization(std::move(owner), call, function_in(*bundle, call).codes.front().artifact.signature),
      bundle_(bundle),
      function_(&function_in(*bundle, call)) {}

bool BundledSpecialization::has_no_blocks(std::span<const std::int64_t> values) const {
  return std::ranges::all_of(function_->codes.front().artifact.kernels,
                             [&](const KernelPlan& plan) { return block_count(plan, values) == 0; });
}

void BundledSpecialization::fail_without_source(const Specialization& code) {
  fail(
      "{} comes from the bundle '{}' without its source, so it can only be launched on a GPU. To check the "
      "bundle without one, link tilejit::tilejit and the kernel's source, and run sealed on sim:sm_90a.",
      code.label(), code.bundle()->path());
}

}  // namespace tilejit::detail
